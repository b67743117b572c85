// The hidden siblings that files are written as: ".NAME.RANDOM.ckpt-tmp". A writer holds an
// exclusive lock on its temporary from just after creating it until it has renamed it.
#pragma once

#include <functional>
#include <shared_mutex>
#include <string_view>

#include "io/file.h"

namespace ckpt::io {

// 16 hexadecimal digits.
std::string random_name();

Path temporary_sibling(const Path& path);
bool is_temporary_name(std::string_view name);

// While it is held, abandon_unfinished_files() waits, so that files which belong together are all
// published.
std::shared_lock<std::shared_mutex> hold_off_abandonment();

// A name that is removed unless it is published, even by abandon_unfinished_files().
class Temporary {
 public:
  explicit Temporary(Path destination);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  const Path& path() const { return path_; }
  const Path& destination() const { return destination_; }

  // Runs `make`, which brings path() into being.
  void create(const std::function<void()>& make);
  void publish(bool replace);

 private:
  Path destination_, path_;
  int process_ = 0;  // The one that must remove it, or 0.
};

}  // namespace ckpt::io
