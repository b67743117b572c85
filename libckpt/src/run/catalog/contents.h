// What a catalog keeps of a checkpoint that it has opened.
#pragma once

#include <ckpt/checkpoint.h>
#include <ckpt/run.h>

#include <optional>
#include <string>
#include <vector>

#include "io/file.h"

namespace ckpt::catalog {

// What one of Lightning's ModelCheckpoint callbacks knew. Files are given by their base names.
struct Ranking {
  std::string metric{};
  std::optional<Mode> mode{};
  std::map<std::string, double> scores{};
  std::string best{};
};

struct Contents {
  Condition condition = Condition::complete;
  std::string problem{};
  bool unknown_format = false;
  bool recovered = false;

  std::optional<Record> record{};
  std::optional<std::int64_t> step{};
  Metrics metrics{};
  // Those that its writer was given as metrics, and that were not just found among its values.
  Metrics stated_metrics{};
  bool is_ckz = false;
  std::string base{};
  std::optional<std::uint64_t> non_finite{};
  bool holds_nan = false;
  bool resumable = false;
  bool only_optimizer = false;
  // Otherwise it may as well be data, such as cached features or predictions.
  bool from_training = false;

  bool by_lightning = false;
  // Nothing if it lacks the callbacks' state, as a weights-only save does.
  std::optional<std::vector<Ranking>> rankings{};

  bool opened() const { return condition == Condition::complete; }
};

// Lightning's callbacks hold infinity as the score to beat, which says nothing about the run.
bool shows_divergence(std::string_view path, Finiteness finiteness);

Condition condition_after(const Error& error);

// A bad file is described, not thrown.
Contents read_contents(const io::Path& path);

// Whether it is a gzipped record as Burn writes it. Opening one means unpacking all of it, and
// shows nothing that a catalog needs except damage.
bool is_bare_burn_record(const io::Path& path);

// The name of the base that a file needs, or empty; nothing if an I/O error hides it.
std::optional<std::string> base_needed_by(const io::Path& file);

// A number, or a tensor or NumPy scalar of one element.
std::optional<double> number_in(const Node& node);

}  // namespace ckpt::catalog
