// Runs a command and prints its peak resident memory in KiB. Started straight from Python, the
// command would inherit the interpreter's peak.
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

int main(int argc, char** argv) {
  pid_t child = 0;
  if (argc < 2 || posix_spawnp(&child, argv[1], nullptr, nullptr, argv + 1, environ) != 0) return 2;
  int status = 0;
  rusage usage{};
  wait4(child, &status, 0, &usage);
  std::printf("\n%ld\n", usage.ru_maxrss);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 2;
}
