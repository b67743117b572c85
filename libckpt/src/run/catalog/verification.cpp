#include "run/catalog/verification.h"

#include <ckpt/walk.h>

#include <set>

#include "io/directory.h"
#include "run/catalog/folder.h"
#include "run/catalog/names.h"
#include "run/catalog/values.h"

namespace ckpt {
namespace catalog {
namespace {

// Checks the files and directories of one entry.
class Verifier {
 public:
  explicit Verifier(const Work& work) : work_(work) {}

  void check_part(std::size_t part, const io::Path& path) {
    part_ = part;
    part_length_ = path.native().size();
    if (io::is_directory(io::link_status_of(path))) {
      check_directory(path);
    } else {
      check(path);
    }
  }

  void note_in(RunEntry& entry) const {
    entry.condition = read_any_ ? Condition::intact : Condition::unverifiable;
    if (read_any_) entry.non_finite = 0;
    for (const RunEntry::Flaws& flaws : flaws_) *entry.non_finite += flaws.tensors.size();
    entry.flaws = flaws_;
    entry.holds_nan = holds_nan_;
  }

 private:
  void check(const io::Path& path) {
    const Verdict verdict = verify(path, work_);
    if (!verdict.damage.empty()) {
      throw Error(ErrorKind::corrupt, verdict.damage[0].cause())
          .at_path(verdict.damage[0].path())
          .in_file(path.string());
    }
    read_any_ = true;
    holds_nan_ |= !verdict.with_nan.empty();
    RunEntry::Flaws flaws{part_, path.native().substr(part_length_), verdict.with_nan};
    for (const std::string& tensor : verdict.with_infinity) {
      if (shows_divergence(tensor, Finiteness::has_infinity)) flaws.tensors.push_back(tensor);
    }
    if (!flaws.tensors.empty()) flaws_.push_back(std::move(flaws));
  }

  void check_directory(const io::Path& directory) {
    const std::vector<std::string> names = io::list_directory(directory);
    const bool distributed = is_among(kDistributedMarker, names);
    if (distributed) check(directory);
    for (const std::string& name : names) {
      const std::optional<io::Status> status = io::link_status_of(directory / name);
      if (!status || (distributed && name.starts_with("__"))) continue;
      if (status->type == io::Status::Type::directory) check_directory(directory / name);
      if (status->type != io::Status::Type::file) continue;
      if (name.ends_with(".index.json")) open(directory / name);  // Fails if a shard is missing.
      if (holds_tensors(name)) check(directory / name);
    }
  }

  // Beside the tensors lie settings and tokenizers, under extensions that checkpoints have too.
  static bool holds_tensors(std::string_view name) {
    const std::string_view extension = extension_of(name);
    if (extension == ".bin") return has_word(name, "model") || has_word(name, "optimizer");
    return !name.starts_with('.') && !extension.empty() && !extension.starts_with(".json") &&
           extension != ".tar" && extension != ".bin.gz";
  }

  const Work& work_;
  bool read_any_ = false;
  bool holds_nan_ = false;
  std::vector<RunEntry::Flaws> flaws_;
  std::size_t part_ = 0, part_length_ = 0;
};

}  // namespace

bool shares_flaws(const io::Path& directory, const RunEntry& entry, const RunEntry& other) {
  const auto are_shared = [&](const RunEntry::Flaws& flaws) {
    const std::set<std::string_view> paths(flaws.tensors.begin(), flaws.tensors.end());
    const Checkpoint checkpoint = open(directory / (entry.parts[flaws.part] + flaws.within));
    std::vector<Node> suspects;
    for (const NamedTensor& named : tensors(checkpoint.root)) {
      if (paths.contains(named.path)) suspects.emplace_back(named.tensor());
    }
    const Verdict verdict = verify(Checkpoint{.root = Node::list(std::move(suspects))});
    return verdict.with_nan.size() + verdict.with_infinity.size() == paths.size();
  };
  try {
    return !other.flaws.empty() && entry.parts.size() == other.parts.size() &&
           std::ranges::all_of(other.flaws, are_shared);
  } catch (const Error&) {
    return false;  // Reading all of it will tell more.
  }
}

}  // namespace catalog

void verify_entry(const std::filesystem::path& directory, RunEntry& entry, const Work& work) {
  if (entry.condition != Condition::complete) return;
  try {
    catalog::Verifier verifier(work);
    for (std::size_t part = 0; part < entry.parts.size(); ++part) {
      verifier.check_part(part, directory / entry.parts[part]);
    }
    verifier.note_in(entry);
  } catch (const Error& error) {
    entry.condition = catalog::condition_after(error);
    entry.problem = error.cause();
    if (!error.path().empty()) entry.problem = error.path() + ": " + entry.problem;
    const std::string file = catalog::base_name(error.file());
    if (file != catalog::base_name(entry.name)) entry.problem = file + ": " + entry.problem;
  }
}

}  // namespace ckpt
