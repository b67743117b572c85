#include <random>

#include "manager/managed.h"

namespace ckpt::test {
namespace {

class Incremental : public Managed {
 protected:
  // Changes the first `count` weights.
  Saved save_change(Manager& run, std::int64_t step, std::size_t count,
                    const Metrics& metrics = {}) {
    overwrite(model->state["w"], random_floats(count, step));
    return run.save(step, metrics);
  }
  static std::string base_of(const Saved& saved) { return open(saved.path).base; }

  Incremental() { train_to(0); }
};

TEST_F(Incremental, SmallChangesShareOneBaseAcrossRestarts) {
  for (std::int64_t step = 1; step <= 5; ++step) {
    Manager run = resumed({.keep = 2, .incremental = true});
    EXPECT_EQ(base_of(save_change(run, step, 10)), step == 1 ? "" : file(1));
  }
  EXPECT_THAT(files(), ElementsAre(file(1), file(4), file(5)));
  EXPECT_LT(fs::file_size(scratch / file(5)), fs::file_size(scratch / file(1)) / 5);
  const std::vector<float> saved = floats_of(model->state["w"]);
  train_to(9);
  resumed();
  EXPECT_EQ(floats_of(model->state["w"]), saved);
}

TEST_F(Incremental, ANewBaseIsTakenOnceThatIsCheaper) {
  Manager run = start({.keep = 2, .incremental = true});
  save_change(run, 1, 10);
  EXPECT_EQ(base_of(save_change(run, 2, kWeights)), file(1));
  EXPECT_EQ(base_of(save_change(run, 3, 10)), "");
  EXPECT_EQ(base_of(save_change(run, 4, 10)), file(3));
  EXPECT_THAT(files(), ElementsAre(file(3), file(4)));
}

TEST_F(Incremental, WithKeepOneEachFileStandsAlone) {
  Manager run = start({.keep = 1, .incremental = true});
  save_change(run, 1, 10);
  EXPECT_EQ(base_of(save_change(run, 2, 10)), "");
  EXPECT_THAT(files(), ElementsAre(file(2)));
}

TEST_F(Incremental, ADamagedBaseIsNotBuiltOn) {
  Manager run = start({.keep = 2, .incremental = true});
  save_change(run, 1, 10);
  flip_a_byte(file(1));
  EXPECT_THAT(verify(save_change(run, 2, 10).path).damage, IsEmpty());
  EXPECT_EQ(base_of(save_change(run, 3, 10)), file(2));
}

TEST_F(Incremental, AtMostOneBaseIsKeptBeyondAnyPolicy) {
  std::mt19937 random(1);
  for (int round = 0; round < 8; ++round) {
    const std::uint64_t keep = 2 + random() % 3, keep_best = 1 + random() % 2,
                        every = random() % 2 * 7;
    Manager run = start({.keep = keep,
                         .keep_best = keep_best,
                         .keep_every = every,
                         .metric = "loss",
                         .incremental = true});
    std::map<double, std::int64_t> ranking;
    for (std::int64_t step = 1; step <= 20; ++step) {
      const double loss = static_cast<double>(random()) / static_cast<double>(step);
      ranking[loss] = step;
      save_change(run, step, random() % 4 == 0 ? kWeights : 10, {{"loss", loss}});

      std::set<std::int64_t> wanted;
      for (const auto& [score, ranked] : ranking) {
        if (wanted.size() < keep_best) wanted.insert(ranked);
      }
      for (std::int64_t old = 1; old <= step; ++old) {
        if (std::cmp_less(step - old, keep) || (every != 0 && old % every == 0)) wanted.insert(old);
      }
      for (const std::int64_t kept : wanted)
        ASSERT_THAT(verify(scratch / file(kept)).damage, IsEmpty());
      ASSERT_LE(run.list().size(), wanted.size() + 1) << round << " " << step;
    }
    for (const std::string& name : files()) fs::remove(scratch / name);
  }
}

}  // namespace
}  // namespace ckpt::test
