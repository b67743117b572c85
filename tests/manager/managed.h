// A small run under a manager, in a scratch directory.
#pragma once

#include <ckpt/manager.h>
#include <gmock/gmock.h>

#include <cerrno>
#include <mutex>
#include <set>

#include "io/system.h"
#include "manager/fixtures.h"

namespace ckpt::test {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
inline constexpr ErrorKind kMismatch = ErrorKind::mismatch;
inline constexpr std::size_t kWeights = 5000;

// Fails the calls that it is told to.
class FaultyDisk final : public io::System {
 public:
  ssize_t write(int fd, Bytes bytes) override {
    return write_error != 0 ? refuse(write_error) : System::write(fd, bytes);
  }
  int open(const char* path, int flags, mode_t mode) override {
    {
      const std::scoped_lock lock(mutex_);
      opened.insert(fs::path(path).filename());
    }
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
  std::set<std::string> opened;

 private:
  bool stuck(const char* path) const { return fs::path(path).filename() == unremovable; }
  static int refuse(int code) {
    errno = code;
    return -1;
  }

  std::mutex mutex_;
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

}  // namespace ckpt::test
