#include "formats/torch/torch.h"

#include "core/fail.h"
#include "core/graph.h"
#include "formats/torch/archive.h"
#include "formats/torch/dialect.h"
#include "formats/torch/legacy.h"
#include "formats/torch/modules.h"

namespace ckpt::formats::torch {
namespace {

bool is_pickle(const Input& input) {
  const std::string_view head = input.head;
  if (head.size() > 2 && head[0] == '\x80') return head[1] >= 2 && head[1] <= 5;
  // Protocol 1 has no magic number. These begin a dict, a list, a tuple and an object.
  return head.find_first_of("}](c") == 0 && pickle::is_whole_pickle(*input.bytes);
}

// joblib puts each array's bytes between the instructions, where they would look like damage.
void refuse_joblib(const SourcePtr& file) {
  constexpr std::uint64_t kReach = 128 << 10;
  const std::string start = slice(file, 0, std::min(file->size(), kReach))->read_all();
  if (start.find("joblib.numpy_pickle") == std::string::npos) return;
  fail(
      ErrorKind::unsupported,
      "is a joblib file, which libckpt does not read; load it with joblib and save it with pickle");
}

// Several pickles, one after the other, are a list.
Node read_pickles(const SourcePtr& file) {
  Dialect dialect;
  Node all = Node::list();
  for (std::uint64_t position = 0; position < file->size();) {
    all.items().push_back(pickle::load(file, position, dialect));
    if (all.items().size() == 2 && all[0].is(Kind::big_integer)) {
      fail(ErrorKind::corrupt, "is a legacy torch.save file whose magic number is damaged");
    }
  }
  if (all.items().size() > 1) require_within_limits(all);
  if (dialect.saw_module()) expose_weights(all);
  return all.items().size() == 1 ? all[0] : all;
}

}  // namespace

std::optional<Checkpoint> open(const Input& input, const OpenOptions& options) {
  if (zip::is_archive(input)) {
    // It is many zip files in a row, which would look like damage.
    if (input.path.extension() == ".distcp") {
      fail(ErrorKind::unsupported, "is one part of a distributed checkpoint; name its directory");
    }
    return read_archive(std::make_shared<const zip::Archive>(input, options));
  }
  if (is_legacy(input.head)) {
    return Checkpoint{.root = read_legacy(input.bytes), .format = Format::pt_legacy};
  }
  if (!is_pickle(input)) return std::nullopt;
  try {
    return Checkpoint{.root = read_pickles(input.bytes), .format = Format::pickle};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::corrupt) refuse_joblib(input.bytes);
    throw;
  }
}

}  // namespace ckpt::formats::torch
