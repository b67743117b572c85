#include "container/base.h"
#include "samples.h"

namespace ckpt::test {
namespace {

constexpr std::size_t kCount = 100'000;

// Stored over logical size.
double share(const Node& tensor) {
  const Source& source = *tensor.tensor().source;
  return static_cast<double>(source.stored_size()) / source.size();
}

Node round_trip(const Node& tree) {
  const std::string bytes = saved(tree);
  const Node opened = open(own(bytes), "a", {.thorough = true}).root;
  EXPECT_TRUE(same_tree(opened, tree));
  EXPECT_TRUE(same_tree(open(pipe_of(bytes), {.single_pass = true}).root, tree));
  return opened;
}

TEST(Prediction, MasterCopiesAndAveragesFollowTheWeightsWhereverTheyStand) {
  const std::vector<float> first = random_floats(kCount, 1), second = random_floats(kCount, 2);
  const Node opened = round_trip(
      Map{{"ema", Map{{"shadow", Node::list({float_tensor(nudged(first, 1e-4, 3)),
                                             float_tensor(nudged(second, 1e-4, 4))})}}},
          {"optimizer", Map{{0, Map{{"master", float_tensor(first)},
                                    {"exp_avg", float_tensor(random_floats(kCount, 5))}}},
                            {1, Map{{"master", float_tensor(second)}}}}},
          {"model", Map{{"a", bfloat16_tensor(first)}, {"b", bfloat16_tensor(second)}}}});
  for (const int i : {0, 1}) {
    EXPECT_LT(share(opened["optimizer"][i]["master"]), 0.51);
    EXPECT_LT(share(opened["ema"]["shadow"][i]), 0.51);
  }
  EXPECT_GT(share(opened["model"]["a"]), 0.6);
  EXPECT_GT(share(opened["optimizer"][0]["exp_avg"]), 0.8);
}

TEST(Prediction, EqualTensorsAreStoredOnceWithoutBecomingTied) {
  const std::vector<float> values = random_floats(kCount, 1);
  const Node opened = round_trip(Map{{"a", float_tensor(values)}, {"b", float_tensor(values)}});
  EXPECT_LT(share(opened["b"]), 0.001);
}

TEST(Prediction, TheModelStandsAloneEvenIfItsCopyComesFirst) {
  const std::vector<float> values = random_floats(kCount, 1);
  const Node opened = round_trip(Map{{"backup", Map{{"w", float_tensor(values)}}},
                                     {"model", Map{{"w", float_tensor(values)}}}});
  EXPECT_GT(share(opened["model"]["w"]), 0.8);
  EXPECT_LT(share(opened["backup"]["w"]), 0.001);
}

TEST(Prediction, FallsBackForTheChunksThatDiffer) {
  std::vector<float> values = random_floats(4 * 32768, 1);
  const Node weights = float_tensor(values);
  std::ranges::copy(random_floats(32768, 2), values.begin());
  const Node opened = round_trip(Map{{"a", weights}, {"b", float_tensor(values)}});
  EXPECT_NEAR(share(opened["b"]), 0.83 / 4, 0.01);
}

class WithBase : public ::testing::Test {
 protected:
  void SetUp() override {
    save({state(0)}, base);
    save({state(1)}, next, {.base = base});
  }

  static Node state(unsigned step) {
    return Map{{"frozen", float_tensor(random_floats(kCount, 1))},
               {"tuned", bfloat16_tensor(nudged(random_floats(kCount, 2), step * 1e-5F, 3))},
               {"new", float_tensor(random_floats(kCount + step, 4))}};
  }

  ScratchDirectory directory;
  std::filesystem::path base = directory / "base.ckz", next = directory / "next.ckz";
};

TEST_F(WithBase, UnchangedTensorsCostAlmostNothingAndSparseChangesLittle) {
  const Checkpoint opened = open(next);
  EXPECT_TRUE(same_tree(opened.root, state(1)));
  EXPECT_EQ(opened.base, "base.ckz");
  EXPECT_LT(share(opened.root["frozen"]), 0.001);
  EXPECT_LT(share(opened.root["tuned"]), 0.03);
  EXPECT_EQ(container::dependants_of(base), std::vector<std::string>{"next.ckz"});
}

TEST_F(WithBase, IsFollowedThroughLinksAndByTheStreamingReader) {
  const ScratchDirectory elsewhere;
  std::filesystem::create_symlink(next, elsewhere / "link");
  EXPECT_TRUE(same_tree(open(elsewhere / "link").root, state(1)));
  Reader reader(next);
  EXPECT_TRUE(same_tree(reader.next()->node, state(1)["frozen"]));
}

TEST_F(WithBase, NeverFormsAChain) {
  save({state(2)}, directory / "third.ckz", {.base = next});
  EXPECT_EQ(open(directory / "third.ckz").base, "base.ckz");
}

TEST_F(WithBase, SavingWithoutOneStandsAlone) {
  save(open(next), directory / "alone.ckz");
  std::filesystem::remove(base);
  EXPECT_TRUE(same_tree(open(directory / "alone.ckz").root, state(1)));
}

TEST_F(WithBase, AMissingDifferentOrDamagedBaseIsDamage) {
  const auto problem = [&] { return std::string(verify(next).damage.at(0).what()); };
  std::string bytes = read_bytes(base);
  bytes[5000] ^= 1;
  write_bytes(base, bytes);
  EXPECT_NE(problem().find("base.ckz is damaged"), std::string::npos);
  write_bytes(base, saved(state(2)));
  EXPECT_NE(problem().find("a different checkpoint"), std::string::npos);
  std::filesystem::remove(base);
  EXPECT_NE(problem().find("base.ckz, which is missing"), std::string::npos);
}

TEST_F(WithBase, IsNeverReplacedWhileItIsNeeded) {
  EXPECT_TRUE(fails_with(ErrorKind::mismatch, "next.ckz needs", [&] { save({state(2)}, base); }));
  std::filesystem::remove(next);
  EXPECT_TRUE(
      fails_with(ErrorKind::mismatch, "its base", [&] { save({1}, base, {.base = base}); }));
  {
    const Writer unfinished(next, {}, {.base = base});
    EXPECT_TRUE(fails_with(ErrorKind::io, "in use", [&] { save({state(2)}, base); }));
  }
  save({state(2)}, base);
  EXPECT_TRUE(same_tree(open(base).root, state(2)));
}

TEST_F(WithBase, MustLieInTheSameDirectory) {
  const ScratchDirectory elsewhere;
  EXPECT_TRUE(fails_with(ErrorKind::mismatch, "same directory",
                         [&] { save({state(1)}, elsewhere / "a.ckz", {.base = base}); }));
  EXPECT_TRUE(elsewhere.names().empty());
}

}  // namespace
}  // namespace ckpt::test
