#include <ckpt/retention.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "manager/managed.h"

namespace ckpt::test {
namespace {

TEST_F(Managed, AnEmptyDirectoryIsAFreshStart) {
  Manager run = start();
  EXPECT_FALSE(run.resume());
  EXPECT_FALSE(run.has_checkpoint());
  EXPECT_FALSE(run.best());
  EXPECT_EQ(save_step(run, 1).path, scratch / file(1));
  EXPECT_TRUE(run.has_checkpoint());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Managed, WhatWasSavedBeforeAResumeIsCollected) {
  for (std::int64_t step = 0; step < 30; step += 3) {
    save_steps(resumed({.keep = 2}), {step + 1, step + 2, step + 3});
  }
  EXPECT_THAT(scratch.names(), ElementsAre(file(29), file(30)));
}

TEST_F(Managed, EveryFormatIsResumedAndRemovedByItsRealName) {
  for (const Format format : writable_formats()) {
    const ManagerOptions options{.keep = 1, .prefix = "model", .format = format};
    save_steps(resumed(options), {1, 2});
    train_to(0);
    Manager run = resumed(options);
    EXPECT_TRUE(holds_step(2)) << name(format);
    save_step(run, 3);
    const std::string last = "model-3." + std::string(name(format));
    ASSERT_THAT(files(), ElementsAre(last));
    fs::remove(scratch / last);
  }
}

TEST_F(Managed, ADivergedRunKeepsItsLastHealthyStateAndWarnsOnResume) {
  save_steps(start(), {100});
  Manager run = resumed({.keep = 1});
  overwrite(model->state["w"], {NAN});
  run.save(200);
  run.save(300);
  EXPECT_THAT(files(), ElementsAre(file(100), file(300)));
  EXPECT_THAT(run.resume()->report.with_nan, ElementsAre("model/w"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("holds NaN in model/w")));
}

TEST_F(Managed, ModificationTimesDoNotOrderARun) {
  Manager run = start({.keep = 3});
  for (const std::int64_t step : {400, 600, 800, 1000}) {
    fs::last_write_time(save_step(run, step).path,
                        fs::file_time_type::clock::now() - std::chrono::hours(step));
  }
  EXPECT_THAT(files(), UnorderedElementsAre(file(600), file(800), file(1000)));
}

TEST_F(Managed, ARewoundRunWritesLowerStepsAndReplacesNothing) {
  save_steps(start(), {500, 600, 700});
  Manager run = start();
  run.restore(scratch / file(500));
  save_step(run, 100);
  EXPECT_EQ(start().resume()->step, 100);
  EXPECT_EQ(save_step(run, 700).path.filename(), "checkpoint-700-v2.ckz");
  EXPECT_THAT(files(), UnorderedElementsAre(file(700), file(100), "checkpoint-700-v2.ckz"));
}

TEST_F(Managed, TheBestCostsNoneOfTheLatestAndHasARelativeLink) {
  Manager run = start({.keep = 2, .metric = "loss"});
  for (const std::int64_t step : {5, 10, 15, 20, 25})
    EXPECT_EQ(save_step(run, step, step).is_best, step == 5);
  EXPECT_THAT(files(), UnorderedElementsAre(file(5), file(20), file(25), "checkpoint-best"));
  EXPECT_EQ(fs::read_symlink(scratch / "checkpoint-best"), file(5));
  fs::remove(scratch / "checkpoint-best");
  EXPECT_EQ(run.best()->step, 5);
  EXPECT_EQ(run.latest()->step, 25);
  EXPECT_EQ(run.list().size(), 3);
  EXPECT_TRUE(save_step(run, 30, 1).is_best);
  EXPECT_THAT(files(), UnorderedElementsAre(file(25), file(30), "checkpoint-best"));
}

TEST_F(Managed, WithKeepBestZeroNothingHoldsTheBest) {
  Manager run = start({.keep = 1, .keep_best = 0, .metric = "loss"});
  save_step(run, 1, 1);
  save_step(run, 2, 2);
  EXPECT_THAT(files(), ElementsAre(file(2)));
}

TEST_F(Managed, TheBestScoreSurvivesARestart) {
  const ManagerOptions options{.keep = 1, .metric = "loss", .mode = Mode::max};
  std::int64_t step = 0;
  for (const double best : {-0.5, 0.0, 0.9}) {
    Manager first = resumed(options);
    EXPECT_TRUE(save_step(first, ++step, best).is_best);
    first.close();
    Manager second = resumed(options);
    EXPECT_FALSE(save_step(second, ++step, best - 0.2).is_best);
    EXPECT_EQ(second.best()->metrics.at("loss"), best);
  }
}

TEST_F(Managed, NanIsNeverBestAndATieGoesToTheLater) {
  Manager run = start({.metric = "loss"});
  EXPECT_FALSE(save_step(run, 1, NAN).is_best);
  EXPECT_FALSE(run.best());
  EXPECT_EQ(run.latest()->step, 1);
  EXPECT_TRUE(save_step(run, 2, 0.5).is_best);
  EXPECT_FALSE(save_step(run, 3, NAN).is_best);
  EXPECT_TRUE(save_step(run, 4, 0.4).is_best);
  EXPECT_TRUE(save_step(run, 5, 0.4).is_best);
  EXPECT_EQ(start().best()->step, 5);
}

TEST_F(Managed, ALateMetricMakesTheBestWithoutRewritingIt) {
  Manager run = start({.keep = 1, .metric = "loss"});
  const std::string bytes = read_bytes(run.save(5, {}, {.metric_pending = true}).path);
  save_step(run, 6, 2);
  save_step(run, 7, 3);
  EXPECT_TRUE(run.attach(5, {{"loss", 1}}).is_best);
  EXPECT_EQ(start().best()->step, 5);
  EXPECT_EQ(read_bytes(scratch / file(5)), bytes);
  EXPECT_THAT(files(), ElementsAre(file(5), file(7), "checkpoint-best"));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "step 6", [&] { run.attach(6, {}); }));
}

TEST_F(Managed, BestOnlyWritesOnlyImprovements) {
  Manager run = start({.metric = "loss", .best_only = true});
  save_step(run, 1, 2);
  EXPECT_TRUE(save_step(run, 2, 3).path.empty());
  EXPECT_TRUE(save_step(run, 3, 1).is_best);
  EXPECT_THAT(files(), ElementsAre(file(1), file(3), "checkpoint-best"));
  EXPECT_TRUE(fails_with(kMismatch, "'loss'", [&] { run.save(4); }));
}

TEST_F(Managed, NamedAndPinnedCheckpointsAreNeverCollected) {
  Manager run = start({.keep = 1});
  run.save(1, {}, {.name = "warm.pt"});
  EXPECT_EQ(run.save(1, {}, {.name = "warm.pt"}).path.filename(), "warm-v2.pt");
  EXPECT_EQ(open(scratch / "warm.pt").format, Format::pt);
  pin(save_step(run, 2).path);
  save_step(run, 3);
  save_step(run, 4);
  EXPECT_THAT(files(), ElementsAre(file(2), file(4), "warm-v2.pt", "warm.pt"));
  EXPECT_TRUE(fails_with(kMismatch, "no directory", [&] { run.save(5, {}, {.name = "../out"}); }));
}

TEST_F(Managed, BadOptionsAreRefusedAtOnce) {
  EXPECT_TRUE(fails_with(kMismatch, "`keep`", [&] { start({.keep = 0}); }));
  EXPECT_TRUE(fails_with(kMismatch, "`metric`", [&] { start({.best_only = true}); }));
  EXPECT_TRUE(
      fails_with(kMismatch, "ckz", [&] { start({.format = Format::pt, .incremental = true}); }));
  EXPECT_TRUE(fails_with(kMismatch, "two parts", [&] { start({}, {{"model", model}}); }));
}

TEST_F(Managed, AScriptThatForgetsToResumeCannotSave) {
  save_steps(start(), {1, 2});
  Manager run = start({.keep = 1});
  EXPECT_TRUE(fails_with(kMismatch, "fresh()", [&] { run.save(3); }));
  run.initialize(scratch / file(1));
  EXPECT_TRUE(fails_with(kMismatch, "fresh()", [&] { run.save_async(3); }));
  run.fresh();
  save_steps(std::move(run), {1, 7});
  EXPECT_THAT(files(), ElementsAre(file(1), file(2), file(7)));
  EXPECT_EQ(start().resume()->step, 7);
}

TEST_F(Managed, ASecondWriterIsRefusedButReadersAndGcAreNot) {
  Manager first = start();
  save_step(first, 1);
  Manager second = resumed();
  EXPECT_TRUE(fails_with(ErrorKind::io, "another writer", [&] { second.save(2); }));
  save_step(first, 2);
  collect(scratch.path(), {.keep = 1});
  save_step(first, 3);
  first.close();
  EXPECT_TRUE(fails_with(kMismatch, "since resume()", [&] { second.save(2); }));
  second.resume();
  save_step(second, 4);
  EXPECT_THAT(files(), ElementsAre(file(2), file(3), file(4)));
}

TEST_F(Managed, AKilledTrainersWorkerDoesNotHoldTheDirectory) {
  std::array<int, 2> alive{};
  ASSERT_EQ(::pipe(alive.data()), 0);
  const pid_t trainer = ::fork();
  if (trainer == 0) {
    Manager run = start();
    save_step(run, 1);
    std::array<int, 2> started{};
    char byte = 0;
    if (::pipe(started.data()) != 0) ::_exit(1);
    const bool is_worker = ::fork() == 0;
    ::close(started[1]);
    ::close(alive[1]);
    // Each read ends when the other side has closed its pipe.
    if (::read(is_worker ? alive[0] : started[0], &byte, 1) == 0 && !is_worker) ::raise(SIGKILL);
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(trainer, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_NO_THROW(save_steps(resumed(), {2}));
  for (const int fd : alive) ::close(fd);
}

TEST_F(Managed, AFullDiskFailsTheSaveRemovesNothingAndCanBeRetried) {
  Manager run = start({.keep = 1});
  save_step(run, 1);
  FaultyDisk disk;
  disk.write_error = ENOSPC;
  EXPECT_TRUE(fails_with(ErrorKind::io, file(2) + ": cannot write: No space left",
                         [&] { save_step(run, 2); }));
  EXPECT_THAT(scratch.names(), ElementsAre(".ckpt-writer", file(1)));
  disk.write_error = 0;
  save_step(run, 2);
  EXPECT_THAT(files(), ElementsAre(file(2)));
}

TEST_F(Managed, ABackgroundFailureSurfacesOnceAtTheNextSaveWaitOrClose) {
  FaultyDisk disk;
  disk.write_error = EIO;
  const std::vector<std::function<void(Manager&)>> calls{
      [](Manager& run) { run.save(2); }, [](Manager& run) { run.save_async(2); },
      [](Manager& run) { run.wait(); }, [](Manager& run) { run.close(); }};
  for (const auto& call : calls) {
    Manager run = start();
    run.save_async(1);
    EXPECT_FALSE(run.has_checkpoint());
    EXPECT_TRUE(fails_with(ErrorKind::io, file(1), [&] { call(run); }));
    EXPECT_FALSE(run.wait());
  }
  ::testing::internal::CaptureStderr();
  start().save_async(1);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("the last save failed"));
}

TEST_F(Managed, ABackgroundSaveHoldsTheStateOfItsCall) {
  Manager run = start({.metric = "loss"});
  for (const std::int64_t step : {1, 2}) {
    train_to(step);
    run.save_async(step, {{"loss", -step}});
    train_to(9);
  }
  EXPECT_TRUE(run.wait()->is_best);
  for (const std::int64_t step : {1, 2}) {
    run.restore(scratch / file(step));
    EXPECT_TRUE(holds_step(step));
  }
}

TEST_F(Managed, AFailedRemovalWarnsAndIsTriedAgain) {
  Manager run = start({.keep = 1});
  save_step(run, 1);
  {
    FaultyDisk disk;
    disk.unremovable = file(1);
    save_step(run, 2);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(file(1))));
  }
  save_step(run, 3);
  EXPECT_THAT(files(), ElementsAre(file(3)));
}

TEST_F(Managed, ASaveOpensOnlyTheCheckpointsThatHaveChanged) {
  Manager run = start({.keep = 3});
  for (const std::int64_t step : {1, 2, 3}) save_step(run, step);
  fs::resize_file(scratch / file(3), 1000);
  FaultyDisk disk;
  save_step(run, 4);
  EXPECT_FALSE(disk.opened.contains(file(2)));
  EXPECT_THAT(files(), ElementsAre(file(1), file(2), file(3), file(4)));
  save_step(run, 5);
  EXPECT_THAT(files(), ElementsAre(file(2), file(3), file(4), file(5)));
}

TEST_F(Managed, WhatAKillLeftAfterTheLastSaveGoesOnlyUnderTheSamePolicy) {
  const pid_t trainer = ::fork();
  if (trainer == 0) {
    Manager run = start({.keep = 2});
    FaultyDisk disk;
    disk.unremovable = file(1);
    for (const std::int64_t step : {1, 2, 3}) save_step(run, step);
    ::raise(SIGKILL);
  }
  ::waitpid(trainer, nullptr, 0);
  resumed({.keep = 1}).close();
  EXPECT_THAT(files(), ElementsAre(file(1), file(2), file(3)));
  resumed({.keep = 2}).close();
  EXPECT_THAT(scratch.names(), ElementsAre(file(2), file(3)));
}

}  // namespace
}  // namespace ckpt::test
