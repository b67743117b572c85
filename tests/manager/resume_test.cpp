#include <ckpt/recover.h>

#include "manager/managed.h"

namespace ckpt::test {
namespace {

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

TEST_F(Managed, DamageFillsNoSlotAfterARestartUnlessItWasMended) {
  save_steps(start(), {1, 2});
  flip_a_byte(file(2));
  for (const std::int64_t step : {3, 4}) save_steps(resumed({.keep = 3}), {step});
  EXPECT_THAT(files(), ElementsAre(file(1), file(2), file(3), file(4)));
  flip_a_byte(file(2));
  EXPECT_EQ(resumed().list().size(), 4);
}

TEST_F(Managed, ASaveUnderTheNameOfARemovedDamagedOneIsWhole) {
  save_steps(start(), {1, 3});
  flip_a_byte(file(3));
  Manager run = resumed({.keep = 1, .metric = "loss"});
  save_step(run, 4, 0.5);
  fs::remove(scratch / file(3));
  EXPECT_TRUE(save_step(run, 3, 0.1).is_best);
  EXPECT_EQ(run.latest()->step, 3);
  EXPECT_THAT(files(), ElementsAre(file(3), "checkpoint-best"));
}

TEST_F(Managed, DamageIsRememberedAfterARestoreToo) {
  save_steps(start(), {1, 2});
  flip_a_byte(file(2));
  save_steps(resumed(), {3});
  Manager run = start({.keep = 3});
  run.restore(scratch / file(3));
  save_step(run, 4);
  EXPECT_THAT(files(), Contains(file(1)));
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

}  // namespace
}  // namespace ckpt::test
