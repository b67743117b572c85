#include <ckpt/stream.h>
#include <malloc.h>
#include <sys/resource.h>

#include <clocale>
#include <csignal>
#include <thread>

#include "command.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

constexpr auto kCommands = std::to_array<CommandEntry>({
    {"inspect", "Show what a checkpoint or a run directory holds", define_inspect},
    {"convert", "Write a checkpoint in another format", define_convert},
    {"diff", "Show how two checkpoints differ", define_diff},
    {"verify", "Check every stored byte of checkpoints", define_verify},
    {"recover", "Save the intact tensors of a damaged ckz", define_recover},
    {"gc", "Remove the checkpoints that a run no longer needs", define_gc},
    {"pin", "Protect a checkpoint from removal", define_pin},
    {"unpin", "Lift that protection", define_unpin},
});

// Lets Ctrl-C and kill end the process as usual, but only after its unfinished files are gone.
void clean_up_on_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int number = 0;
    sigwait(&signals, &number);
    abandon_unfinished_files();
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(number);
  }).detach();
  // Past a limit on file size, fail with an error and clean up instead of dying.
  std::signal(SIGXFSZ, SIG_IGN);
  // A closed pipe ends the process quietly, whatever the parent has set.
  std::signal(SIGPIPE, SIG_DFL);
}

// A sharded checkpoint keeps a file open for each rank.
void allow_many_open_files() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  using namespace ckpt::cli;
  try {
    clean_up_on_signals();
    allow_many_open_files();
    mallopt(M_MXFAST, 0);  // Merging freed nodes later, in bulk, misses the cache for each.
    std::setlocale(LC_CTYPE, "C.UTF-8");  // For the widths of characters.
    const int status = run_command_line(kCommands, argc, argv);
    flush_output();
    return status;
  } catch (const std::bad_alloc&) {
    report_error("out of memory");
  } catch (const ckpt::Error& error) {
    report_failure(error);
  } catch (const std::exception& error) {
    report_error(error.what());
  }
  return kExitError;
}
