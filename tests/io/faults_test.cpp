// Whatever the disk does, the result is the old state or the new one, whole, and the new one once
// it has been acknowledged.
#include <algorithm>

#include "disks.h"
#include "io/temporary.h"
#include "jobs.h"
#include "support/support.h"

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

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
  static std::pair<std::vector<Image>, int> cut_the_power(VolatileDisk::LostSync lost) {
    const ScratchDirectory directory;
    GetParam().prepare(directory.path());
    VolatileDisk disk(directory.path(), lost);
    const bool acknowledged = acknowledges(disk, directory.path());
    EXPECT_TRUE(acknowledged || lost.error != 0);
    const std::set<Image> at_the_end = disk.present_images();
    std::vector<Image> broken;
    for (const Image& image : disk.all_images()) {
      const ScratchDirectory rebooted;
      image.write_to(rebooted.path());
      if (!is_sound(rebooted.path(), acknowledged && at_the_end.contains(image))) {
        broken.push_back(image);
      }
    }
    return {broken, disk.sync_count()};
  }

  static void expect_none(const std::vector<Image>& broken) {
    for (const Image& image : broken) {
      std::string names;
      for (const auto& [path, entry] : image.entries) names += " " + path.string();
      ADD_FAILURE() << "unsound after a power cut:" << names;
    }
  }

  static bool has_temporaries(const fs::path& directory) {
    return std::ranges::any_of(fs::recursive_directory_iterator(directory), [](const auto& entry) {
      return io::is_temporary_name(entry.path().filename().string());
    });
  }

 private:
  HastyDisk disk_;
  io::ScopedSystem scope_{disk_};
};

TEST_P(Faults, AnyCallMayFailOnceOrFromThenOn) {
  for (const auto& [error, lasting] :
       {std::pair(ENOSPC, false), {ENOSPC, true}, {EIO, false}, {EIO, true}}) {
    int failing = 0;
    for (bool fired = true; fired; ++failing) {
      const ScratchDirectory directory;
      GetParam().prepare(directory.path());
      SCOPED_TRACE(::testing::Message()
                   << "call " << failing << ", errno " << error << ", " << lasting);
      bool could_tidy = true;
      FailingDisk disk([&](std::string_view name, int number) {
        if (lasting ? number < failing : number != failing) return 0;
        could_tidy &= name != "unlink";
        return error;
      });
      const bool acknowledged = acknowledges(disk, directory.path());
      fired = disk.failures() > 0;
      EXPECT_TRUE(acknowledged || fired);
      EXPECT_FALSE(disk.retried_a_sync());
      EXPECT_FALSE(could_tidy && has_temporaries(directory.path()));
      EXPECT_TRUE(is_sound(directory.path(), acknowledged));
    }
    EXPECT_GT(failing, 10);
  }
}

TEST_P(Faults, ThePowerMayFailAfterAnyCall) { expect_none(cut_the_power({}).first); }

TEST_P(Faults, NothingReliesOnASyncThatFailed) {
  for (int number = cut_the_power({}).second; number-- > 0;) {
    SCOPED_TRACE(number);
    expect_none(cut_the_power({number, EIO}).first);
  }
}

TEST_P(Faults, WithoutAnyOneSyncAPowerCutDoesHarm) {
  const int syncs = cut_the_power({}).second;
  ASSERT_GT(syncs, 0);
  for (int skipped = 0; skipped < syncs; ++skipped) {
    EXPECT_FALSE(cut_the_power({skipped}).first.empty()) << "sync " << skipped << " of " << syncs;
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

INSTANTIATE_TEST_SUITE_P(Jobs, Faults, ::testing::ValuesIn(all_jobs()),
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

TEST(Saving, StandardOutputIsFlushedWhenItIsAFile) {
  FailingDisk disk([](std::string_view name, int) { return name == "fsync" ? EIO : 0; });
  const io::ScopedSystem scope(disk);
  ::testing::internal::CaptureStdout();
  const auto failed = fails_with(ErrorKind::io, "cannot flush", [] { save({state(1)}, "-"); });
  ::testing::internal::GetCapturedStdout();
  EXPECT_TRUE(failed);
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
