// What the library does to a directory, and what must hold of it whatever the disk does.
#pragma once

#include "support/support.h"

namespace ckpt::test {

struct Job {
  std::string name;
  std::function<void(const std::filesystem::path&)> prepare;
  // Returning acknowledges the new state.
  std::function<void(const std::filesystem::path&)> run;
  // Whether the directory is as it must be. It may throw.
  std::function<bool(const std::filesystem::path&, bool acknowledged)> is_sound;

  friend std::ostream& operator<<(std::ostream& out, const Job& job) { return out << job.name; }
};

std::vector<Job> all_jobs();

inline Node state(unsigned step, std::size_t count = 200) {
  return Map{{"step", step}, {"weight", float_tensor(random_floats(count, step))}};
}

inline bool holds(const std::filesystem::path& file, const Node& tree) {
  return verify(file).damage.empty() && same_tree(open(file).root, tree);
}

}  // namespace ckpt::test
