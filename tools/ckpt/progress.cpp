#include "progress.h"

#include <ckpt/error.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "figures.h"

namespace ckpt::cli {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{100};
constexpr std::size_t kBarWidth = 20;
constexpr const char* kEraseLine = "\r\x1b[K";

std::size_t columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::string_view label) : label_(printable(label)) {}

ProgressBar::~ProgressBar() {
  if (drawn_) std::fputs(kEraseLine, stderr);
}

Work ProgressBar::watch(Work work) {
  if (isatty(STDERR_FILENO) == 1) {
    work.progress = [this](std::uint64_t done, std::uint64_t total) { draw(done, total); };
  }
  return work;
}

void ProgressBar::draw(std::uint64_t done, std::uint64_t total) {
  const Clock::time_point now = Clock::now();
  if (done < done_) pass_started_ = now;
  done_ = done;
  if (now < next_draw_ || total == 0) return;
  next_draw_ = now + kRedrawInterval;

  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  const std::string bar(static_cast<std::size_t>(share * kBarWidth), '#');
  std::string line =
      fmt::format("[{:-<{}}] {:3.0f}% of {}", bar, kBarWidth, share * 100, human_bytes(total));
  if (const std::chrono::duration<double> elapsed = now - pass_started_;
      elapsed > kRedrawInterval) {
    const double rate = static_cast<double>(done) / elapsed.count();
    line += fmt::format(", {}/s", human_bytes(static_cast<std::uint64_t>(rate)));
  }
  // A line that wraps cannot be redrawn.
  line = fmt::format("{}{:.{}}", kEraseLine, line + "  " + label_, columns() - 1);
  std::fputs(line.c_str(), stderr);
  drawn_ = true;
}

}  // namespace ckpt::cli
