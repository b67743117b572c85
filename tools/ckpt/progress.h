#pragma once

#include <ckpt/source.h>

#include <chrono>
#include <string>

namespace ckpt::cli {

// One line on standard error, if that is a terminal. Destroy it before printing anything else: that
// erases the line.
class ProgressBar {
 public:
  explicit ProgressBar(std::string_view label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // `work`, reporting to this bar, which must outlive the job.
  Work watch(Work work);

 private:
  using Clock = std::chrono::steady_clock;

  void draw(std::uint64_t done, std::uint64_t total);

  std::string label_;
  Clock::time_point pass_started_ = Clock::now(), next_draw_{};
  std::uint64_t done_ = 0;
  bool drawn_ = false;
};

}  // namespace ckpt::cli
