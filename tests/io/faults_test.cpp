// Whatever the disk does, the result is the old state or the new one, whole, and the new one once
// it has been acknowledged.
#include <ckpt/convert.h>
#include <ckpt/manager.h>
#include <ckpt/retention.h>

#include "disks.h"
#include "support/support.h"

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

struct Job {
  std::string name;
  std::function<void(const fs::path&)> prepare;
  // Returning acknowledges the new state.
  std::function<void(const fs::path&)> run;
  // Whether the directory is as it must be. It may throw.
  std::function<bool(const fs::path&, bool acknowledged)> is_sound;
};

std::ostream& operator<<(std::ostream& out, const Job& job) { return out << job.name; }

Node state(unsigned step, std::size_t count = 200) {
  return Map{{"step", step}, {"weight", float_tensor(random_floats(count, step))}};
}

bool holds(const fs::path& file, const Node& tree) {
  return verify(file).damage.empty() && same_tree(open(file).root, tree);
}

Job replacing_a_file() {
  return {"save", [](const fs::path& at) { save({state(1)}, at / "a.ckz"); },
          [](const fs::path& at) { save({state(2)}, at / "a.ckz"); },
          [](const fs::path& at, bool acknowledged) {
            return holds(at / "a.ckz", state(2)) ||
                   (!acknowledged && holds(at / "a.ckz", state(1)));
          }};
}

Job converting_into_a_new_directory() {
  return {"convert", [](const fs::path& at) { save({state(1)}, at / "a.pt"); },
          [](const fs::path& at) {
            const ConvertOptions options{.format = Format::safetensors};
            convert(plan_conversions(std::array{at / "a.pt"}, at / "out", options)[0], options);
          },
          [](const fs::path& at, bool acknowledged) {
            const fs::path result = at / "out/a.safetensors";
            return holds(at / "a.pt", state(1)) &&
                   (fs::exists(result) ? holds(result, state(1)) : !acknowledged);
          }};
}

Job replacing_shards() {
  const auto model = [](unsigned step) -> Node {
    return Map{{"a", state(step)["weight"]}, {"b", state(step + 2)["weight"]}};
  };
  const auto export_from = [](const fs::path& source) {
    const ConvertOptions options{.max_shard_size = 1, .replace = true};
    convert(plan_conversion(source, source.parent_path() / "hub", options), options);
  };
  return {"shards",
          [=](const fs::path& at) {
            save({model(1)}, at / "a.pt");
            export_from(at / "a.pt");
            save({model(2)}, at / "a.pt");
          },
          [=](const fs::path& at) { export_from(at / "a.pt"); },
          [=](const fs::path& at, bool acknowledged) {
            return holds(at / "hub", model(2)) || (!acknowledged && holds(at / "hub", model(1)));
          }};
}

// Trains to `step`, keeping one checkpoint. Returns the step that it resumed from.
std::int64_t train(const fs::path& at, std::optional<std::int64_t> step, bool in_background) {
  std::int64_t value = 0;
  Manager manager(at, {{"values", values({{"value", &value}})}},
                  {.keep = 1, .warn = [](const std::string&) {}});
  const std::optional<Resumed> resumed = manager.resume();
  if (resumed && resumed->step != value) throw std::runtime_error("the step and the state differ");
  const std::int64_t resumed_from = std::exchange(value, step.value_or(0));
  if (step && in_background) manager.save_async(*step);
  if (step && !in_background) manager.save(*step);
  manager.close();
  return resumed_from;
}

Job rotating(bool in_background) {
  return {in_background ? "save_async" : "managed_save",
          [](const fs::path& at) { train(at, 1, false); },
          [=](const fs::path& at) { train(at, 2, in_background); },
          [](const fs::path& at, bool acknowledged) {
            const std::int64_t step = train(at, std::nullopt, false);
            return step == 2 || (step == 1 && !acknowledged);
          }};
}

// Burn's checkpoints are several files each.
Job collecting() {
  const auto part = [](const std::string& kind, unsigned epoch) {
    return kind + "-" + std::to_string(epoch) + ".mpk";
  };
  const auto run = [](const fs::path& at) {
    const Outcome outcome = collect(at, {.keep = 1, .keep_best = 0}).outcome;
    if (!outcome.failures.empty()) throw Error(outcome.failures.front());
  };
  return {"gc",
          [=](const fs::path& at) {
            for (const unsigned epoch : {1, 2}) {
              for (const char* kind : {"model", "optim"}) {
                save({state(epoch)}, at / part(kind, epoch));
                // Fresh files would be flushed first, in case their writer had not.
                fs::last_write_time(at / part(kind, epoch),
                                    fs::file_time_type::clock::now() - std::chrono::hours(48));
              }
            }
          },
          run,
          [=](const fs::path& at, bool) {
            const Catalog catalog = read_catalog(at);
            for (const Series& series : catalog.series) {
              for (const RunEntry& entry : series.entries) {
                if (entry.usable() && entry.parts.size() != 2) return false;
              }
            }
            run(at);
            return holds(at / part("model", 2), state(2)) &&
                   holds(at / part("optim", 2), state(2)) &&
                   std::distance(fs::directory_iterator(at), {}) == 2;
          }};
}

class Faults : public ::testing::TestWithParam<Job> {
 protected:
  static bool is_sound(const fs::path& directory, bool acknowledged) {
    try {
      return GetParam().is_sound(directory, acknowledged);
    } catch (const Error&) {
      return false;
    }
  }

  static bool acknowledges(io::System& disk, const fs::path& directory) {
    const io::ScopedSystem scope(disk);
    try {
      GetParam().run(directory);
      return true;
    } catch (const Error& error) {
      EXPECT_NE(error.kind(), ErrorKind::corrupt) << "no damage, but: " << error.what();
      EXPECT_FALSE(error.file().empty()) << error.what();
      return false;
    }
  }

  // Returns the states after a power cut that break the promise, and the number of syncs.
  static std::pair<std::vector<Image>, int> cut_the_power(int skipped_sync) {
    const ScratchDirectory directory;
    GetParam().prepare(directory.path());
    VolatileDisk disk(directory.path(), skipped_sync);
    EXPECT_TRUE(acknowledges(disk, directory.path()));
    const std::set<Image> at_the_end = disk.present_images();
    std::vector<Image> broken;
    for (const Image& image : disk.all_images()) {
      const ScratchDirectory rebooted;
      image.write_to(rebooted.path());
      if (!is_sound(rebooted.path(), at_the_end.contains(image))) broken.push_back(image);
    }
    return {broken, disk.sync_count()};
  }
};

TEST_P(Faults, AnyCallMayFailOnceOrFromThenOn) {
  for (const bool lasting : {false, true}) {
    int failing = 0;
    for (bool fired = true; fired; ++failing) {
      const ScratchDirectory directory;
      GetParam().prepare(directory.path());
      FailingDisk disk([&](std::string_view, int number) {
        if (lasting ? number < failing : number != failing) return 0;
        return lasting ? EIO : ENOSPC;
      });
      const bool acknowledged = acknowledges(disk, directory.path());
      fired = disk.failures() > 0;
      EXPECT_TRUE(acknowledged || fired);
      EXPECT_FALSE(disk.retried_a_sync());
      EXPECT_TRUE(is_sound(directory.path(), acknowledged)) << "call " << failing << " " << lasting;
    }
    EXPECT_GT(failing, 10);
  }
}

TEST_P(Faults, ThePowerMayFailAfterAnyCall) {
  for (const Image& image : cut_the_power(-1).first) {
    std::string names;
    for (const auto& [path, entry] : image.entries) names += " " + path.string();
    ADD_FAILURE() << "unsound after a power cut:" << names;
  }
}

TEST_P(Faults, WithoutAnyOneSyncAPowerCutDoesHarm) {
  const int syncs = cut_the_power(-1).second;
  ASSERT_GT(syncs, 0);
  for (int skipped = 0; skipped < syncs; ++skipped) {
    EXPECT_FALSE(cut_the_power(skipped).first.empty()) << "sync " << skipped << " of " << syncs;
  }
}

TEST_P(Faults, NeedsNeitherLocksNorLinksNorExclusiveRenames) {
  for (const bool has_hard_links : {true, false}) {
    const ScratchDirectory directory;
    GetParam().prepare(directory.path());
    FailingDisk disk([&](std::string_view name, int) {
      if (name == "flock") return ENOSYS;
      if (name == "rename exclusively") return EINVAL;
      return name == "symlink" || (name == "link" && !has_hard_links) ? EPERM : 0;
    });
    EXPECT_TRUE(acknowledges(disk, directory.path()));
    EXPECT_TRUE(is_sound(directory.path(), true));
  }
}

// Moves a few bytes at a time, and is interrupted in between.
class StutteringDisk final : public io::System {
  ssize_t write(int fd, Bytes bytes) override {
    return interrupted() ? -1 : System::write(fd, bytes.first(shortened(bytes.size())));
  }
  ssize_t pread(int fd, MutableBytes out, std::uint64_t offset) override {
    return interrupted() ? -1 : System::pread(fd, out.first(shortened(out.size())), offset);
  }

  static std::size_t shortened(std::size_t size) { return size - size / 2; }
  bool interrupted() {
    errno = EINTR;
    return ++calls_ % 3 == 0;
  }

  std::atomic<int> calls_ = 0;
};

TEST_P(Faults, ShortAndInterruptedTransfersAreCompleted) {
  const ScratchDirectory directory;
  GetParam().prepare(directory.path());
  StutteringDisk disk;
  EXPECT_TRUE(acknowledges(disk, directory.path()));
  EXPECT_TRUE(is_sound(directory.path(), true));
}

INSTANTIATE_TEST_SUITE_P(Jobs, Faults,
                         ::testing::Values(replacing_a_file(), converting_into_a_new_directory(),
                                           replacing_shards(), rotating(false), rotating(true),
                                           collecting()),
                         ::testing::PrintToStringParamName());

// Large files are written by a second thread, past the page cache where that pays.
TEST(LargeSave, SurvivesShortWritesAndReportsAFullDiskAtAnyWrite) {
  const ScratchDirectory directory;
  const Node large = Tensor{DType::uint8, {22 << 20}, own(random_bytes(22 << 20, 1))};
  StutteringDisk stuttering;
  const io::ScopedSystem scope(stuttering);
  save({large}, directory / "a.ckz");
  for (int failing = 0; failing < 6; ++failing) {
    int writes = 0;
    FailingDisk disk([&](std::string_view name, int) {
      return name == "write" && writes++ == failing ? ENOSPC : 0;
    });
    const io::ScopedSystem inner(disk);
    EXPECT_TRUE(fails_with(ErrorKind::io, "a.ckz: cannot write: No space left",
                           [&] { save({Node::list({large})}, directory / "a.ckz"); }));
  }
  EXPECT_EQ(directory.names(), Names{"a.ckz"});
  EXPECT_TRUE(holds(directory / "a.ckz", large));
}

TEST(Reading, AFileThatIsTruncatedMeanwhileIsAnError) {
  const ScratchDirectory directory;
  for (const Format format : {Format::ckz, Format::pt, Format::safetensors, Format::mpk}) {
    const fs::path path = directory / name(format);
    save({state(1, 100'000)}, path, {.format = format});
    const Checkpoint opened = open(path);
    fs::resize_file(path, fs::file_size(path) / 2);
    EXPECT_TRUE(fails_with(ErrorKind::corrupt, "truncated while it was being read",
                           [&] { floats_of(opened.root["weight"]); }));
  }
}

TEST(Saving, CancellingLeavesNothingAndReplacingKeepsPermissions) {
  const ScratchDirectory directory;
  const Work cancelled{
      .progress = [](std::uint64_t, std::uint64_t) { throw Error(ErrorKind::io, "cancelled"); }};
  EXPECT_TRUE(fails_with(ErrorKind::io, "cancelled", [&] {
    save({state(1, 500'000)}, directory / "a.ckz", {.work = cancelled});
  }));
  EXPECT_EQ(directory.names(), Names{});

  save({state(1)}, directory / "a.ckz", {.permissions = fs::perms(0600)});
  save({state(2)}, directory / "a.ckz");
  EXPECT_EQ(fs::status(directory / "a.ckz").permissions(), fs::perms(0600));
}

}  // namespace
}  // namespace ckpt::test
