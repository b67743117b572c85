#include <ckpt/manager.h>
#include <ckpt/recover.h>
#include <ckpt/retention.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <csignal>
#include <random>
#include <set>

#include "io/system.h"
#include "manager/fixtures.h"

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
constexpr ErrorKind kMismatch = ErrorKind::mismatch;
constexpr std::size_t kWeights = 5000;

// Fails the calls that it is told to.
class FaultyDisk final : public io::System {
 public:
  ssize_t write(int fd, Bytes bytes) override {
    return write_error != 0 ? refuse(write_error) : System::write(fd, bytes);
  }
  int open(const char* path, int flags, mode_t mode) override {
    return fs::path(path).filename() == unreadable ? refuse(EACCES)
                                                   : System::open(path, flags, mode);
  }
  int unlink(const char* path) override {
    return stuck(path) ? refuse(EBUSY) : System::unlink(path);
  }
  int rename(const char* from, const char* to, bool replace) override {
    return stuck(from) ? refuse(EBUSY) : System::rename(from, to, replace);
  }

  int write_error = 0;
  std::string unreadable = "-", unremovable = "-";

 private:
  bool stuck(const char* path) const { return fs::path(path).filename() == unremovable; }
  static int refuse(int code) {
    errno = code;
    return -1;
  }

  io::ScopedSystem installed_{*this};
};

class Managed : public ::testing::Test {
 protected:
  Manager start(ManagerOptions options = {}, std::vector<Part> more = {}) {
    options.warn = [this](const std::string& warning) { warnings.push_back(warning); };
    more.push_back({"model", model});
    more.push_back({"progress", values({{"seen", &seen}})});
    return {scratch.path(), more, options};
  }

  Manager resumed(const ManagerOptions& options = {}) {
    Manager run = start(options);
    run.resume();
    return run;
  }

  void train_to(std::int64_t step) {
    overwrite(model->state["w"], random_floats(kWeights, step));
    seen = step;
  }

  Saved save_step(Manager& run, std::int64_t step, std::optional<double> loss = {}) {
    train_to(step);
    return run.save(step, loss ? Metrics{{"loss", *loss}} : Metrics{});
  }

  void save_steps(Manager&& run, std::initializer_list<std::int64_t> steps) {
    for (const std::int64_t step : steps) save_step(run, step);
  }

  bool holds_step(std::int64_t step) const {
    return seen == step && floats_of(model->state["w"]) == random_floats(kWeights, step);
  }

  // The visible names in the directory.
  std::vector<std::string> files() const {
    std::vector<std::string> names = scratch.names();
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
    return names;
  }

  static std::string file(std::int64_t step) {
    return "checkpoint-" + std::to_string(step) + ".ckz";
  }

  void flip_a_byte(const std::string& name) const {
    std::string bytes = read_bytes(scratch / name);
    bytes[bytes.size() * 2 / 3] ^= 1;
    write_bytes(scratch / name, bytes);
  }

  void write_foreign(const fs::path& path, std::int64_t step) {
    train_to(step);
    const Map root{{"model", model->state}, {"progress", Map{{"seen", step}}}, {"iteration", step}};
    save({root}, path, {.format = Format::pt});
  }

  ScratchDirectory scratch;
  std::shared_ptr<Holder> model = model_of({{"w", live_floats(std::vector<float>(kWeights))}});
  std::int64_t seen = 0;
  std::vector<std::string> warnings;
};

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

TEST_F(Managed, ResumeSkipsDamageNamesItAndLeavesNoMix) {
  save_steps(start(), {1, 2, 3});
  fs::resize_file(scratch / file(3), 1000);
  flip_a_byte(file(2));
  Manager run = start({.keep = 2});
  const Resumed result = *run.resume();
  EXPECT_TRUE(holds_step(1));
  ASSERT_EQ(result.damaged.size(), 2);
  EXPECT_EQ(result.damaged[0].file(), scratch / file(3));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr(file(3)), HasSubstr(file(2))));
  save_step(run, 4);
  EXPECT_THAT(files(), Contains(file(1))) << "the damaged ones fill no slot";
}

TEST_F(Managed, ResumeNoticesDamageAnywhereInTheNewestFile) {
  model = model_with({"w"});
  Manager run = start();
  run.save(1);
  const std::string whole = read_bytes(run.save(2).path);
  for (std::size_t at = 0; at < whole.size(); at += 7) {
    std::string bytes = whole;
    bytes[at] ^= 0x10;
    write_bytes(scratch / file(2), bytes);
    const Resumed result = *run.resume();
    ASSERT_EQ(result.step, 1) << at;
    ASSERT_EQ(result.damaged.size(), 1) << at;
  }
}

TEST_F(Managed, AnOptionalPartIsNotLeftFromADamagedCheckpoint) {
  save_steps(start(), {1});
  const auto extra = model_of({{"e", live_floats({5})}});
  Manager run = start({}, {{.name = "extra", .state = extra, .optional = true}});
  run.resume();
  save_step(run, 2);
  flip_a_byte(file(2));
  overwrite(extra->state["e"], {9});
  EXPECT_THAT(run.resume()->report.skipped, ElementsAre("extra"));
  EXPECT_EQ(extra->first("e"), 9);
}

TEST_F(Managed, OnlyDamagedCheckpointsAreAnErrorAndStay) {
  save_steps(start(), {1});
  flip_a_byte(file(1));
  Manager run = start();
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "partly overwritten", [&] { run.resume(); }));
  EXPECT_TRUE(fails_with(kMismatch, "failed restore", [&] { run.save(2); }));
  for (const int size : {100, 0}) {
    fs::resize_file(scratch / file(1), size);
    EXPECT_TRUE(
        fails_with(ErrorKind::corrupt, "every checkpoint is damaged", [&] { start().resume(); }));
  }
  EXPECT_THAT(files(), ElementsAre(file(1)));
}

TEST_F(Managed, OnlyDamagePermitsFallingBack) {
  save_steps(start(), {1, 2});
  train_to(9);
  {
    FaultyDisk disk;
    disk.unreadable = file(2);
    EXPECT_TRUE(fails_with(ErrorKind::io, file(2), [&] { start().resume(); }));
  }
  const std::vector<Part> ema{{"ema", object_of({{"decay", 0.9}})}};
  EXPECT_TRUE(fails_with(kMismatch, "ema: this part is not in the checkpoint",
                         [&] { start({}, ema).resume(); }));
  EXPECT_TRUE(holds_step(9));
}

TEST_F(Managed, AnEmptyStoredPartFailsByName) {
  start({}, {{"ema", object_of({})}}).save(1);
  EXPECT_TRUE(fails_with(kMismatch, "ema: this part is empty",
                         [&] { start({}, {{"ema", object_of({{"decay", 0.9}})}}).resume(); }));
}

TEST_F(Managed, ResumeMatchesWrappersButNoSuffixes) {
  save_steps(start(), {1});
  const auto wrapped = model_of({{"_orig_mod.module.w", model->state["w"]}});
  EXPECT_TRUE(Manager(scratch.path(), {{"model", wrapped}}).resume());
  Manager nested(scratch.path(), {{"model", model_of({{"net.w", model->state["w"]}})}});
  EXPECT_TRUE(fails_with(kMismatch, "prefix '' to 'net.'", [&] { nested.resume(); }));
  EXPECT_EQ(nested.initialize(scratch / file(1)).renamed.size(), 1);
}

TEST_F(Managed, ARecoveredCheckpointIsNeverResumedOrRemoved) {
  save_steps(start(), {1, 2});
  Checkpoint partial = open(scratch / file(2));
  partial.metadata.set(kRecoveredKey, true);
  save(partial, scratch / file(2));
  Manager run = start({.keep = 1});
  EXPECT_EQ(run.resume()->step, 1);
  save_step(run, 3);
  EXPECT_THAT(files(), ElementsAre(file(2), file(3)));
}

TEST_F(Managed, ARenamedCopyIsNeitherResumedNorCollected) {
  save_steps(start(), {1});
  fs::rename(scratch / file(1), scratch / file(50));
  Manager run = start({.keep = 1});
  EXPECT_FALSE(run.resume());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr(file(50))));
  save_steps(std::move(run), {2, 3});
  EXPECT_THAT(files(), ElementsAre(file(3), file(50)));
}

TEST_F(Managed, RestoreTakesExactlyThatFileAndLeavesItsDirectoryAlone) {
  const ScratchDirectory elsewhere;
  write_foreign(elsewhere / "model_10.pth", 10);
  save_steps(start(), {1});
  Manager run = start({.keep = 1});
  EXPECT_EQ(run.restore(elsewhere / "model_10.pth").step, 10);
  EXPECT_TRUE(holds_step(10));
  save_steps(std::move(run), {11, 12});
  EXPECT_THAT(files(), ElementsAre(file(1), file(12)));
  EXPECT_THAT(elsewhere.names(), ElementsAre("model_10.pth"));
}

TEST_F(Managed, InitializeFindsTheWeightsAndLeavesTheRestFresh) {
  const ScratchDirectory elsewhere;
  const Map weights{{"module.w", float_tensor(random_floats(kWeights, 3))}};
  save({weights}, elsewhere / "flat.safetensors");
  save({Map{{"state_dict", weights}, {"progress", Map{{"seen", 3}}}}}, elsewhere / "nested.pt");
  for (const char* name : {"flat.safetensors", "nested.pt"}) {
    train_to(0);
    start().initialize(elsewhere / name);
    EXPECT_EQ(floats_of(model->state["w"]), random_floats(kWeights, 3));
    EXPECT_EQ(seen, 0);
  }
}

TEST_F(Managed, ADirectoryOfPthFilesWithAPointerIsResumed) {
  write_foreign(scratch / "model_0000010.pth", 10);
  write_foreign(scratch / "model_0000020.pth", 20);
  write_foreign(scratch / "model-best.pth", 5);
  write_bytes(scratch / "model-best", "mine");
  write_bytes(scratch / "last_checkpoint", "/old/place/model_0000010.pth\n");
  const std::string best = read_bytes(scratch / "model-best.pth");

  Manager run = start({.keep = 1, .metric = "loss", .prefix = "model", .format = Format::pt});
  EXPECT_EQ(run.resume()->step, 10);
  EXPECT_TRUE(holds_step(10));
  save_step(run, 11, 2);
  save_step(run, 12, 1);
  EXPECT_EQ(start().resume()->step, 12);
  EXPECT_EQ(read_bytes(scratch / "model-best.pth"), best);
  EXPECT_EQ(read_bytes(scratch / "model-best"), "mine");
  EXPECT_THAT(files(), Contains("model_0000020.pth"));
}

TEST_F(Managed, AForeignResumePointIsCollectedEvenAfterARestart) {
  write_foreign(scratch / "epoch-9.pth", 9);
  write_foreign(scratch / "epoch-10.pth", 10);
  save_steps(resumed({.keep = 2}), {11});
  EXPECT_THAT(files(), Contains("epoch-10.pth"));
  save_steps(resumed({.keep = 2}), {12});
  EXPECT_THAT(files(), ElementsAre(file(11), file(12), "epoch-9.pth"));
}

TEST_F(Managed, OtherRanksWriteNothingAndKeepTheirLocalParts) {
  std::int64_t position = 7;
  const std::vector<Part> data{
      {.name = "data", .state = values({{"position", &position}}), .local = true}};
  EXPECT_TRUE(start({.rank = 1}, data).save(1).path.empty());
  EXPECT_THAT(scratch.names(), IsEmpty());
  save_steps(start({}, data), {1});
  position = 8;
  train_to(0);
  EXPECT_THAT(start({.rank = 1}, data).resume()->report.skipped, ElementsAre("data"));
  EXPECT_TRUE(holds_step(1));
  EXPECT_EQ(position, 8);
  start({}, data).resume();
  EXPECT_EQ(position, 7);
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
