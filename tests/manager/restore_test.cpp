#include <ckpt/cast.h>
#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "manager/fixtures.h"

namespace ckpt::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Names = std::vector<std::string>;
constexpr ErrorKind kMismatch = ErrorKind::mismatch;

RestoreReport load(const std::shared_ptr<Holder>& target, const Checkpoint& stored,
                   const RestoreOptions& options = {}) {
  return load_into({{"", target}}, stored, options);
}

std::vector<float> firsts(const Holder& model, const Names& keys) {
  std::vector<float> values;
  for (const std::string& key : keys) values.push_back(model.first(key.c_str()));
  return values;
}

TEST(Keys, WrappersMatchInAnyOrderOnEitherSide) {
  const Names wrappers{
      "", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module.", "module.module."};
  for (const std::string& ours : wrappers) {
    for (const std::string& theirs : wrappers) {
      const KeyMatch match =
          match_keys(Names{ours + "a.w", ours + "b.w"}, Names{theirs + "b.w", theirs + "a.w"});
      EXPECT_THAT(match.stored_of, ElementsAre(1, 0)) << ours << " " << theirs;
      EXPECT_THAT(match.ambiguities, IsEmpty());
    }
  }
  const KeyMatch match = match_keys(Names{"a._orig_mod.w"}, Names{"_orig_mod.module.a.w"});
  EXPECT_THAT(match.stored_of, ElementsAre(0));
  EXPECT_EQ(match.stored_wrapper, "_orig_mod.module.");
}

TEST(Keys, ARealChildCalledModuleKeepsItsName) {
  const Names keys{"module.w", "submodule.w", "w"};
  const auto model = model_with(keys);
  load(model, stored_with({"module.w", "module.submodule.w", "module.module.w"}));
  EXPECT_THAT(firsts(*model, keys), ElementsAre(3, 2, 1));
  EXPECT_THAT(match_keys(Names{"w", "b"}, Names{"module.w", "b"}).stored_of,
              ElementsAre(std::nullopt, 1));
}

TEST(Keys, ACollisionAfterStrippingIsAnError) {
  for (const char* twin : {"_orig_mod.w", "module.w"}) {
    EXPECT_TRUE(fails_with(kMismatch, "both stand for 'w'", [&] {
      load(model_with({"w"}), stored_with({"w", twin}), {.strict = false});
    }));
  }
}

TEST(Keys, AModelKeyTakesItsLongestStoredSuffix) {
  for (const std::string wrapper : {"", "module."}) {
    const Names keys{"block1.layer1.weight", "layer2.weight", "res.layer2.weight"};
    const auto model = model_with(keys);
    const RestoreReport report =
        load(model, stored_with({wrapper + "layer1.weight", wrapper + "layer2.weight",
                                 wrapper + "res.layer2.weight"}));
    EXPECT_THAT(firsts(*model, keys), ElementsAre(1, 2, 3));
    EXPECT_EQ(report.renamed[0], (Rename{wrapper + "layer1.weight", "block1.layer1.weight"}));
  }
  EXPECT_THAT(match_keys(Names{"player1.w"}, Names{"layer1.w"}, {.by_suffix = true}).unexpected,
              ElementsAre(0));
}

TEST(Keys, OneStoredKeyForTwoIsAnErrorThatARenameSettles) {
  const auto model = model_with({"backbone.norm.w", "head.norm.w"});
  const Checkpoint stored = stored_with({"norm.w"});
  EXPECT_TRUE(fails_with(kMismatch, "'backbone.norm.w' and 'head.norm.w'",
                         [&] { load(model, stored, {.strict = false}); }));
  const RestoreReport report = load(model, stored, {.strict = false, .rename = {{"", "head."}}});
  EXPECT_EQ(model->first("head.norm.w"), 1);
  EXPECT_THAT(report.missing, ElementsAre("backbone.norm.w"));
}

TEST(Keys, NoMatchIsAnErrorEvenWhenLenientAndSuggestsTheRemedy) {
  const auto model = model_with({"fc.w", "fc.b"});
  const Checkpoint prefixed = stored_with({"model.fc.w", "model.fc.b"});
  EXPECT_TRUE(fails_with(kMismatch, "prefix 'model.' to ''",
                         [&] { load(model, prefixed, {.strict = false}); }));
  load(model, prefixed, {.rename = {{"model.", ""}}});
  EXPECT_EQ(model->first("fc.b"), 2);

  const Checkpoint nested{Map{{"net", stored_with({"fc.b", "fc.w"}).root}}};
  EXPECT_TRUE(fails_with(kMismatch, "`select` 'net'", [&] { load(model, nested); }));
  load(model, nested, {.select = "net"});
  EXPECT_EQ(model->first("fc.b"), 1);
}

TEST(Restore, StrictChangesNothingAndLenientReports) {
  const auto model =
      model_of({{"a", live_floats({0})}, {"b", live_floats({0, 0})}, {"c", live_floats({0})}});
  const Checkpoint stored = stored_with({"a", "b", "d"});
  EXPECT_TRUE(fails_with(kMismatch,
                         "missing c; unexpected d; wrong shape of b (stored [1], wanted [2])",
                         [&] { load(model, stored); }));
  EXPECT_EQ(model->first("a"), 0);

  const RestoreReport report = load(model, stored, {.strict = false});
  EXPECT_THAT(firsts(*model, {"a", "b", "c"}), ElementsAre(1, 0, 0));
  EXPECT_THAT(report.missing, ElementsAre("c"));
  EXPECT_THAT(report.unexpected, ElementsAre("d"));
  EXPECT_THAT(report.misshaped, ElementsAre("b"));
}

TEST(Restore, WideningIsFreeAndNarrowingNeedsCast) {
  const auto model = model_with({"w"});
  const auto stored_as = [](DType dtype, float value) {
    return Checkpoint{Map{{"w", cast(float_tensor({value}).tensor(), dtype)}}};
  };
  load(model, stored_as(DType::bfloat16, 2));
  EXPECT_TRUE(fails_with(kMismatch, "`cast`", [&] { load(model, stored_as(DType::float64, 3)); }));
  EXPECT_EQ(model->first("w"), 2);
  load(model, stored_as(DType::float64, 3), {.cast = true});
  EXPECT_EQ(model->first("w"), 3);
}

TEST(Restore, TiedNamesLoadFromOneCopyOrFromEqualOnes) {
  const Node shared = live_floats({0});
  const auto model = model_of({{"embed", shared}, {"head", shared}});
  load(model, stored_with({"embed"}));
  EXPECT_EQ(model->first("head"), 1);
  load(model, {Map{{"embed", float_tensor({5})}, {"head", float_tensor({5})}}});
  EXPECT_TRUE(
      fails_with(kMismatch, "tied to embed", [&] { load(model, stored_with({"embed", "head"})); }));
  EXPECT_EQ(model->first("head"), 5);
}

TEST(Restore, StoredTiesAreCopiedAndNeverAliased) {
  const Node tied = float_tensor({7});
  const auto model = model_with({"embed", "head"});
  load(model, {Map{{"embed", tied}, {"head", tied}}});
  overwrite(model->state["embed"], {8});
  EXPECT_EQ(model->first("head"), 7);
}

TEST(Restore, AFreeFormPartTakesWhatItLacksButKeepsItsTensors) {
  const Node shadow = live_floats({0, 0});
  const auto callback = object_of(
      {{"shadow", Map{{"module.w", shadow}}}, {"history", Node::list()}, {"best", Node()}});
  const Node history = Node::list({1, float_tensor({2, 3})});
  load(callback,
       {Map{{"shadow", Map{{"w", float_tensor({4, 5})}}}, {"history", history}, {"best", 0.5}}});
  EXPECT_THAT(floats_of(shadow), ElementsAre(4, 5));
  EXPECT_TRUE(same_tree(callback->state["history"], history));
  EXPECT_EQ(callback->state["best"].as_real(), 0.5);
  EXPECT_TRUE(fails_with(kMismatch, "nothing stored matches",
                         [&] { load(callback, {Map{{"shadow", Node()}}}); }));
}

TEST(Restore, TensorsChangeShapeOnlyIfThePartTakesNewOnesAndParametersNever) {
  const Checkpoint stored{Map{{"history", float_tensor({1, 2, 3})}}};
  const auto growing = object_of({{"history", live_floats({0})}});
  EXPECT_TRUE(fails_with(kMismatch, "wrong shape of history", [&] { load(growing, stored); }));
  growing->takes_new_tensors = true;
  load(growing, stored);
  EXPECT_THAT(floats_of(growing->state["history"]), ElementsAre(1, 2, 3));

  Node parameter = live_floats({0});
  parameter.tensor().attributes = Map{{"parameter", true}};
  growing->state = Map{{"history", parameter}};
  EXPECT_TRUE(fails_with(kMismatch, "wrong shape of history", [&] { load(growing, stored); }));
}

TEST(Restore, AnOuterPartRejectsTensorsThatNoPartTakes) {
  const auto model = model_with({"w"});
  const auto outer =
      std::make_shared<Holder>(Stateful::Form::tensors, Map{{"t", live_floats({0})}});
  const std::vector<Part> parts{{"", outer}, {"nets/0", model}};
  Map stored{
      {"t", float_tensor({2})}, {"nets", Node::list({stored_with({"w"}).root})}, {"step", 3}};
  load_into(parts, {stored});
  EXPECT_EQ(model->first("w") + outer->first("t"), 3);
  stored.set("stray", float_tensor({0}));
  EXPECT_TRUE(fails_with(kMismatch, "unexpected stray", [&] { load_into(parts, {stored}); }));
}

TEST(Restore, DamageSaysWhetherTheTargetWasTouched) {
  const ScratchDirectory scratch;
  save({Map{{"a", float_tensor({1})}, {"w", float_tensor(random_floats(100'000, 1))}}},
       scratch / "a.ckz");
  std::string bytes = read_bytes(scratch / "a.ckz");
  bytes[bytes.size() / 2] ^= 1;
  write_bytes(scratch / "a.ckz", bytes);
  const auto model =
      model_of({{"a", live_floats({0})}, {"w", live_floats(std::vector<float>(100'000))}});
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "a.ckz",
                         [&] { load_into(model, scratch / "a.ckz", {.verify_first = true}); }));
  EXPECT_EQ(model->first("a"), 0);
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "partly overwritten",
                         [&] { load_into(model, scratch / "a.ckz"); }));
}

TEST(Restore, ValuesComeBackExactly) {
  const ScratchDirectory scratch;
  std::int64_t seen = (std::int64_t{1} << 62) + 1;
  double best = std::numeric_limits<double>::infinity();
  const std::vector<Part> parts{{"user", values({{"seen", &seen}, {"best", &best}})}};
  save({state_of(parts)}, scratch / "a.ckz");
  seen = 0;
  best = 0;
  EXPECT_TRUE(fails_with(kMismatch, "'best': expected float", [&] {
    load_into(parts, {Map{{"user", Map{{"seen", 1}, {"best", "low"}}}}});
  }));
  EXPECT_EQ(seen, 0);
  load_into(parts, open(scratch / "a.ckz"));
  EXPECT_EQ(seen, (std::int64_t{1} << 62) + 1);
  EXPECT_EQ(best, std::numeric_limits<double>::infinity());
}

// A view with its axes in any order and gaps between its rows.
std::vector<Axis> random_view(std::mt19937& random, std::uint64_t& extent) {
  std::vector<Axis> axes(1 + random() % 4);
  std::vector<std::size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  extent = 1;
  for (const std::size_t axis : order) {
    axes[axis] = {1 + random() % 5, extent + random() % 2};
    extent = axes[axis].size * axes[axis].stride;
  }
  return axes;
}

TEST(Live, ViewsAreReadAndWrittenInAnyRanges) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::uint64_t extent = 0;
    const std::vector<Axis> axes = random_view(random, extent);
    const std::size_t width = 1 << random() % 4;
    std::string storage(extent * width, '\0');
    const Live live({storage.data(), width, axes});
    const std::string wanted = random_bytes(live.size(), round);
    const Bytes bytes = std::as_bytes(std::span(wanted));

    const std::size_t cut = random() % (live.size() / width) * width;
    live.write(cut, bytes.subspan(cut));
    live.write(0, bytes.first(cut));
    ASSERT_EQ(strided(own(storage), width, 0, axes)->read_all(), wanted);

    const std::size_t start = random() % live.size();
    std::string part(random() % (live.size() - start + 1), '\0');
    live.read(start, std::as_writable_bytes(std::span(part)));
    ASSERT_EQ(part, wanted.substr(start, part.size()));
  }
}

// The moments of the parameters are `moments`, in turn.
std::shared_ptr<Holder> optimizer_of(const Holder& model, const Names& keys,
                                     const std::vector<float>& moments = {}) {
  Map state;
  std::vector<Node> ids, parameters;
  for (const std::string& key : keys) {
    const std::size_t id = ids.size();
    if (id < moments.size()) state.set(id, Map{{"exp_avg", live_floats({moments[id]})}});
    ids.emplace_back(id);
    parameters.push_back(model.state[key]);
  }
  const Map group{{"lr", moments.empty() ? 1.0 : 0.5}, {"params", Node::list(ids)}};
  auto optimizer = std::make_shared<Holder>(
      Stateful::Form::optimizer, Map{{"state", state}, {"param_groups", Node::list({group})}});
  optimizer->owned = parameters;
  return optimizer;
}

float moment(const Holder& optimizer, int id) {
  return floats_of(optimizer.state["state"][id]["exp_avg"])[0];
}

TEST(OptimizerState, FollowsNamesWhenLayersAreSwappedAndFrozen) {
  const auto before = model_with({"module.a", "module.b", "module.c"});
  const Checkpoint stored{
      state_of({{"model", before},
                {"opt", optimizer_of(*before, {"module.a", "module.b", "module.c"}, {1, 2, 3})}})};
  EXPECT_EQ(repr(stored.root["opt"]["param_groups"][0]["param_names"]), "['a', 'b', 'c']");

  const auto model = model_with({"c", "b", "a"});
  const auto optimizer = optimizer_of(*model, {"c", "a"});
  const RestoreReport report = load_into({{"model", model}, {"opt", optimizer}}, stored);
  EXPECT_EQ(moment(*optimizer, 0), 3);
  EXPECT_EQ(moment(*optimizer, 1), 1);
  EXPECT_EQ(optimizer->state["param_groups"][0]["lr"].as_real(), 0.5);
  EXPECT_THAT(report.notes, ElementsAre(HasSubstr("left out: b")));
}

TEST(OptimizerState, TellsApartModelsWithTheSameKeys) {
  const auto left = model_with({"w"});
  const auto right = model_with({"w"});
  const auto both = model_of({{"l", left->state["w"]}, {"r", right->state["w"]}});
  const Checkpoint stored{state_of(
      {{"left", left}, {"right", right}, {"opt", optimizer_of(*both, {"l", "r"}, {1, 2})}})};
  const auto optimizer = optimizer_of(*both, {"r"});
  load_into({{"left", left}, {"right", right}, {"opt", optimizer}}, stored);
  EXPECT_EQ(moment(*optimizer, 0), 2);
}

TEST(OptimizerState, WithoutNamesStatesItsAssumptionAndChecksShapes) {
  const auto model =
      model_of({{"a", live_floats({0})}, {"b", live_floats({0})}, {"wide", live_floats({0, 0})}});
  const Checkpoint stored{optimizer_of(*model, {"a", "b"}, {1, 2})->state};
  const auto optimizer = optimizer_of(*model, {"a", "b"});
  EXPECT_THAT(load(optimizer, stored).notes, ElementsAre(HasSubstr("by position")));
  EXPECT_EQ(moment(*optimizer, 1), 2);
  EXPECT_TRUE(
      fails_with(kMismatch, "groups differ", [&] { load(optimizer_of(*model, {"a"}), stored); }));
  EXPECT_TRUE(fails_with(kMismatch, "state/1/exp_avg",
                         [&] { load(optimizer_of(*model, {"a", "wide"}), stored); }));
}

}  // namespace
}  // namespace ckpt::test
