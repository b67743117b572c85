// Retention in runs that have records, and removal that races or is cut short.
#include <ckpt/retention.h>
#include <fcntl.h>
#include <gmock/gmock.h>

#include <cerrno>
#include <cmath>
#include <random>

#include "io/output.h"
#include "io/system.h"
#include "support/support.h"

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const Goal kLoss{"loss", Mode::min};

std::string name_of(std::int64_t step) { return "s-" + std::to_string(step) + ".ckz"; }

class Retention : public ::testing::Test {
 protected:
  struct Save {
    std::optional<double> loss{};
    float weight = 1;
    bool awaits = false;
    std::string name{};
    std::string base{};
  };

  // As a manager would, with nothing remembered between saves.
  void save_step(std::int64_t step, const Save& how) {
    Record record = next_record(catalog(), run_, goal_);
    record.step = step;
    record.named = !how.name.empty();
    record.name = record.named ? how.name : name_of(step);
    record.awaits_metric = how.awaits;
    if (how.loss) record.metrics["loss"] = *how.loss;
    save({.root = Map{{"w", float_tensor({how.weight, 2})}}, .metadata = record.to_metadata()},
         directory_ / record.name, {.base = how.base.empty() ? "" : directory_ / how.base});
  }
  void save_steps(std::initializer_list<std::int64_t> steps) {
    for (const std::int64_t step : steps) save_step(step, {});
  }

  Catalog catalog() const { return read_catalog(directory_.path()); }
  Plan plan_for(std::uint64_t keep) const {
    Catalog found = catalog();
    return plan_with_checks(found, {.keep = keep, .run = run_}, Checks::health);
  }
  std::vector<std::string> left_after(std::uint64_t keep) const {
    EXPECT_THAT(carry_out(plan_for(keep)).failures, IsEmpty());
    return directory_.names();
  }
  std::string best() const {
    const Catalog found = catalog();
    return found.best() ? found.best()->name : "";
  }
  void date_back(const std::string& name, std::chrono::hours age) const {
    fs::last_write_time(directory_ / name, fs::file_time_type::clock::now() - age);
  }

  ScratchDirectory directory_;
  std::string run_ = new_run_id();
  Goal goal_ = kLoss;
};

TEST_F(Retention, TimesDoNotOrderARun) {
  for (const int step : {400, 600, 800, 1000}) {
    save_step(step, {});
    date_back(name_of(step), std::chrono::hours(step));
  }
  EXPECT_THAT(left_after(3), ElementsAre("s-1000.ckz", "s-600.ckz", "s-800.ckz"));
}

TEST_F(Retention, ARewoundSaveIsTheNextResumePoint) {
  save_steps({500, 600, 700, 100});
  EXPECT_THAT(left_after(2), ElementsAre("s-100.ckz", "s-700.ckz"));
  EXPECT_EQ(resolve(directory_.path().string() + "@latest"), directory_ / "s-100.ckz");
}

TEST_F(Retention, ADivergedRunKeepsItsLastHealthyState) {
  save_steps({100});
  for (const int step : {200, 300}) {
    save_step(step, {.weight = NAN});
    left_after(1);
  }
  EXPECT_THAT(directory_.names(), ElementsAre("s-100.ckz", "s-300.ckz"));
}

TEST_F(Retention, ProtectingTheBestCostsNoSlot) {
  for (const int step : {5, 10, 15, 20, 25}) save_step(step, {.loss = step});
  EXPECT_THAT(left_after(2), ElementsAre("s-20.ckz", "s-25.ckz", "s-5.ckz"));
}

TEST_F(Retention, NanIsNeverBestZeroIsOrdinaryAndTiesGoToTheLater) {
  save_step(1, {.loss = NAN});
  EXPECT_EQ(best(), "");
  EXPECT_NE(catalog().latest(), nullptr);
  int step = 1;
  for (const double loss : {0.5, 0.0, 0.0, std::nan(""), 0.4}) save_step(++step, {.loss = loss});
  EXPECT_EQ(best(), "s-4.ckz");
  EXPECT_THAT(left_after(1), ElementsAre("s-4.ckz", "s-6.ckz"));
}

TEST_F(Retention, TheBestByAnEarlierGoalStays) {
  save_step(1, {.loss = 1});
  goal_.mode = Mode::max;
  for (const int step : {2, 3, 4}) save_step(step, {.loss = 10 - step});
  EXPECT_THAT(left_after(1), ElementsAre("s-1.ckz", "s-2.ckz", "s-4.ckz"));
  EXPECT_EQ(best(), "s-2.ckz");
}

TEST_F(Retention, ALateMetricCountsWithoutRewritingTheFile) {
  save_step(5, {.awaits = true});
  save_step(6, {.awaits = true});
  save_step(7, {.loss = 0.5});
  EXPECT_EQ(left_after(1).size(), 3);
  const std::string before = read_bytes(directory_ / "s-5.ckz");
  attach_metrics(directory_ / "s-5.ckz", {{"loss", 0.1}});
  attach_metrics(directory_ / "s-6.ckz", {{"loss", NAN}});
  EXPECT_THAT(left_after(1), ElementsAre(".s-5.ckz.ckpt-metrics", "s-5.ckz", "s-7.ckz"));
  EXPECT_EQ(read_bytes(directory_ / "s-5.ckz"), before);

  fs::remove(directory_ / "s-5.ckz");
  save_step(5, {});
  EXPECT_EQ(best(), "s-7.ckz") << "the note was for the earlier file of that name";
}

TEST_F(Retention, MetricsThatNeverComeHoldOnlySoMany) {
  for (int step = 0; step < 12; ++step) save_step(step, {.awaits = true});
  EXPECT_EQ(left_after(1).size(), Policy().keep_awaiting);
}

TEST_F(Retention, CopiesNamedFilesAndOtherRunsAreNotPartOfTheCount) {
  save_steps({1, 2});
  run_ = new_run_id();
  save_steps({3, 4});
  save_step(5, {.name = "release-5.ckz"});
  fs::copy(directory_ / "s-3.ckz", directory_ / "s-9.ckz");
  EXPECT_THAT(left_after(1),
              ElementsAre("release-5.ckz", "s-1.ckz", "s-2.ckz", "s-4.ckz", "s-9.ckz"));
  EXPECT_EQ(catalog().latest()->name, "release-5.ckz");
  collect(directory_.path(), {});
  EXPECT_THAT(directory_.names(), ElementsAre("release-5.ckz", "s-2.ckz", "s-4.ckz", "s-9.ckz"));
}

TEST_F(Retention, AFileThatLostItsRecordStaysInItsRun) {
  save_steps({1, 2, 3});
  fs::resize_file(directory_ / "s-3.ckz", 0);
  date_back("s-3.ckz", std::chrono::hours(25));
  const Catalog found = catalog();
  EXPECT_EQ(found.resume_order()[0]->condition, Condition::damaged);
  EXPECT_EQ(found.latest()->name, "s-2.ckz");
  EXPECT_THAT(left_after(1), ElementsAre("s-2.ckz", "s-3.ckz"));
  save_steps({4});
  EXPECT_THAT(left_after(1), ElementsAre("s-4.ckz"));
}

TEST_F(Retention, ASaveInFlightIsNeitherCountedNorRemoved) {
  save_steps({1});
  const auto output = io::open_output(directory_ / "s-2.ckz");
  EXPECT_THAT(left_after(1), ElementsAre(HasSubstr(".ckpt-tmp"), "s-1.ckz"));
  output->commit();
}

TEST_F(Retention, WhatHappensAfterPlanningIsRespected) {
  save_steps({1, 2, 3, 4, 5, 6, 7});
  const Plan stale = plan_for(1);
  pin(directory_ / "s-1.ckz");
  attach_metrics(directory_ / "s-2.ckz", {{"loss", 0}});
  save_step(8, {.base = "s-3.ckz"});
  const Writer writing(directory_ / "s-9.ckz", {}, {.base = directory_ / "s-4.ckz"});
  write_bytes(directory_ / "s-5.ckz", "rewritten");
  fs::remove(directory_ / "s-6.ckz");

  const Outcome outcome = carry_out(stale);
  EXPECT_THAT(outcome.failures, IsEmpty());
  std::vector<std::string> reasons;
  for (const Decision& decision : outcome.plan.decisions) {
    if (decision.keep) reasons.push_back(decision.reasons[0]);
    EXPECT_EQ(fs::exists(directory_ / decision.entry.name), decision.keep);
  }
  EXPECT_THAT(reasons, ElementsAre("pinned", "its metric has just come", "base of s-8.ckz",
                                   "in use", "it has just changed", "latest"));
}

// Stops changing the disk after some calls, like a process that was killed there.
class DyingDisk : public io::System {
 public:
  explicit DyingDisk(int calls) : calls_(calls) {}

  bool died() const { return calls_ < 0; }
  int unlink(const char* path) override { return lives() ? System::unlink(path) : -1; }
  int rmdir(const char* path) override { return lives() ? System::rmdir(path) : -1; }
  int rename(const char* from, const char* to, bool replace) override {
    return lives() ? System::rename(from, to, replace) : -1;
  }

 private:
  bool lives() {
    errno = EIO;
    return --calls_ >= 0;
  }

  int calls_;
};

TEST_F(Retention, AFailedRemovalIsReportedKeepsItsBaseAndIsRetried) {
  save_steps({1});
  save_step(2, {.base = "s-1.ckz"});
  save_steps({3});
  {
    DyingDisk disk(0);
    const io::ScopedSystem scope(disk);
    const Outcome outcome = carry_out(plan_for(1));
    ASSERT_EQ(outcome.failures.size(), 1);
    EXPECT_THAT(outcome.failures[0].what(), HasSubstr("s-2.ckz"));
    EXPECT_THAT(outcome.plan.decisions[0].reasons, ElementsAre("base of s-2.ckz"));
    EXPECT_EQ(outcome.plan.freed_bytes(), 0);
  }
  EXPECT_THAT(left_after(1), ElementsAre("s-3.ckz"));
}

TEST_F(Retention, AnUnreadableFileIsNotDamageAndMayNeedABase) {
  class ForbiddingDisk : public io::System {
    int open(const char* path, int flags, mode_t mode) override {
      if (!std::string_view(path).ends_with("s-2.ckz")) return System::open(path, flags, mode);
      errno = EACCES;
      return -1;
    }
  } disk;
  for (const int step : {1, 2, 3, 4}) {
    save_step(step, {});
    date_back(name_of(step), std::chrono::hours(100 - step));
  }
  const io::ScopedSystem scope(disk);
  EXPECT_THAT(left_after(1), ElementsAre("s-1.ckz", "s-2.ckz", "s-4.ckz"));
}

TEST(Removal, AKillAnywhereLeavesNothingThatLooksCompleteAndTheNextFinishes) {
  const ScratchDirectory sources;
  save({.root = Map{{"w", float_tensor({1})}}}, sources / "one.pt");
  const std::vector<std::string> parts{"rank0.pt", "rank1.pt", "rank2.pt"};
  for (int calls = 0;; ++calls) {
    const ScratchDirectory run;
    for (const std::string step : {"1", "2", "3"}) {
      fs::create_directory(run / ("global_step" + step));
      for (const std::string& part : parts) {
        fs::copy(sources / "one.pt", run / ("step" + step + "-" + part));
        fs::copy(sources / "one.pt", run / ("global_step" + step) / part);
      }
      fs::copy(sources / "one.pt", run / ("global_step" + step) / "mp_rank_00_model_states.pt");
    }
    DyingDisk disk(calls);
    {
      const io::ScopedSystem scope(disk);
      collect(run.path(), {});
    }
    for (const Series& series : read_catalog(run.path()).series) {
      for (const RunEntry& entry : series.entries) {
        EXPECT_EQ(entry.size(), series.entries.back().size()) << entry.name << " after " << calls;
      }
    }
    collect(run.path(), {});
    EXPECT_THAT(run.names(),
                ElementsAre("global_step3", "step3-rank0.pt", "step3-rank1.pt", "step3-rank2.pt"));
    if (!disk.died()) break;
  }
}

TEST_F(Retention, AnInterruptedRemovalSparesWhatWasSavedAgain) {
  const auto save_as = [&](const char* name, float weight) {
    save({.root = Map{{"w", float_tensor({weight})}}}, directory_ / name);
  };
  for (const char* name : {"1-rank0.pt", "1-rank1.pt", "2-rank0.pt", "2-rank1.pt"})
    save_as(name, 1);
  {
    DyingDisk disk(2);  // Enough for the journal and the first part.
    const io::ScopedSystem scope(disk);
    collect(directory_.path(), {});
  }
  ASSERT_FALSE(fs::exists(directory_ / "1-rank0.pt"));
  save_as("1-rank1.pt", 2);
  collect(directory_.path(), {});
  EXPECT_THAT(directory_.names(), ElementsAre("1-rank1.pt", "2-rank0.pt", "2-rank1.pt"));
}

TEST_F(Retention, NothingGoesUnlessAnotherProgramsSaveIsOnDisk) {
  class UnflushableDisk : public io::System {
    int fsync(int) override {
      errno = EIO;
      return -1;
    }
  } disk;
  for (const char* name : {"1.pt", "2.pt"})
    save({.root = Map{{"w", float_tensor({1})}}}, directory_ / name);
  const io::ScopedSystem scope(disk);
  EXPECT_TRUE(fails_with(ErrorKind::io, "2.pt", [&] { collect(directory_.path(), {}); }));
  EXPECT_THAT(directory_.names(), ElementsAre("1.pt", "2.pt"));
}

TEST_F(Retention, AFullDiskDoesNotStopIt) {
  class FullDisk : public io::System {
    int open(const char* path, int flags, mode_t mode) override {
      if ((flags & O_CREAT) == 0) return System::open(path, flags, mode);
      errno = ENOSPC;
      return -1;
    }
  } disk;
  for (const char* name : {"1-rank0.ckz", "1-rank1.ckz", "2-rank0.ckz", "2-rank1.ckz"}) {
    save({.root = Map{{"w", float_tensor({1})}}}, directory_ / name);
  }
  const io::ScopedSystem scope(disk);
  EXPECT_THAT(collect(directory_.path(), {}).outcome.failures, IsEmpty());
  EXPECT_THAT(directory_.names(), ElementsAre("2-rank0.ckz", "2-rank1.ckz"));
}

// A run of random saves, collected after each, as a manager does.
TEST_F(Retention, TheLatestTheBestAndTheirBasesSurviveAnyRun) {
  std::mt19937 random(1);
  std::string base, expected_best;
  double lowest = INFINITY;
  for (int step = 0; step < 60; ++step) {
    const double loss = static_cast<double>(random() % 20);
    const bool stands_alone = base.empty() || random() % 4 == 0;
    save_step(step, {.loss = loss, .base = stands_alone ? "" : base});
    if (stands_alone) base = name_of(step);
    if (loss <= lowest) expected_best = name_of(step);
    lowest = std::min(lowest, loss);

    const std::uint64_t keep = 1 + random() % 3;
    const std::vector<std::string> left = left_after(keep);
    EXPECT_LE(left.size(), 2 * (keep + 1));
    for (const std::string& name : left) EXPECT_THAT(verify(directory_ / name).damage, IsEmpty());
    EXPECT_EQ(catalog().latest()->name, name_of(step));
    EXPECT_EQ(best(), expected_best);
    EXPECT_EQ(left_after(keep), left);
  }
}

}  // namespace
}  // namespace ckpt::test
