#include "formats/huggingface/shard_writer.h"

#include <ckpt/json.h>

#include <algorithm>
#include <cctype>
#include <deque>
#include <set>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/huggingface/huggingface.h"
#include "formats/safetensors/envelope.h"
#include "formats/safetensors/safetensors.h"
#include "io/directory.h"
#include "io/output.h"
#include "io/temporary.h"

namespace ckpt::formats::huggingface {
namespace {

using io::Path;
using safetensors::Contents;

Path index_of(const Path& path) { return path.string() + std::string(kIndexSuffix); }

// Shards have a tag in their names while those of an older model have the customary ones.
std::vector<Path> shard_paths(const Path& path, std::size_t count, std::string_view tag = {}) {
  std::vector<Path> paths;
  paths.reserve(count);
  for (std::size_t number = 1; number <= count; ++number) {
    paths.push_back(path.parent_path() / fmt::format("{}-{:05}-of-{:05}{}.safetensors",
                                                     path.stem().string(), number, count, tag));
  }
  return paths;
}

std::string tag(unsigned number) { return fmt::format(".new{:05}", number); }

bool is_shard_of(const Path& path, const std::string& name) {
  const std::string stem = path.stem();
  if (!name.starts_with(stem)) return false;
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  std::string rest = name.substr(stem.size());
  std::ranges::replace_if(rest, is_digit, '0');
  return rest == "-00000-of-00000.safetensors" ||
         rest == fmt::format("-00000-of-00000{}.safetensors", tag(0));
}

std::vector<Path> unused_shard_paths(const Path& path, std::size_t count) {
  const auto is_taken = [](const Path& shard) { return io::link_status_of(shard).has_value(); };
  std::vector<Path> paths = shard_paths(path, count);
  for (unsigned number = 1; std::ranges::any_of(paths, is_taken); ++number) {
    paths = shard_paths(path, count, tag(number));
  }
  return paths;
}

std::uint64_t data_size(const Map& tensors) {
  std::uint64_t size = 0;
  for (const Map::Entry& entry : tensors) size += entry.value.tensor().byte_size();
  return size;
}

// In order. A tensor that is larger than a shard gets one to itself.
std::vector<Map> split(const Map& tensors, std::uint64_t largest) {
  std::vector<Map> shards(1);
  std::uint64_t filled = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::uint64_t size = tensor.tensor().byte_size();
    if (filled > 0 && filled + size > largest) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().set(name, tensor);
    filled += size;
  }
  return shards;
}

// Files that are written under hidden names and then published together.
class Staging {
 public:
  explicit Staging(const SaveOptions& options) : options_(options) {}

  std::uint64_t size() const { return size_; }

  void add(const Path& path, const std::function<void(OutputStream&)>& write) {
    io::Temporary& file = files_.emplace_back(path);
    naming_file(path.string(), [&] { io::stage(file, options_.permissions, write); });
    size_ += io::status_of(file.path()).value_or(io::Status()).size;
  }

  // The last file is the entrance to the others, so its rename alone switches to the new model.
  void publish() {
    const Path directory = io::directory_of(files_.back().destination());
    std::size_t published = 0;
    try {
      for (; published + 1 < files_.size(); ++published) files_[published].publish(false);
      if (published > 0) io::sync_directory(directory);
      files_.back().publish(options_.replace);
    } catch (const Error&) {
      while (published > 0) io::remove_file(files_[--published].destination());
      throw;
    }
    io::sync_directory(directory);
  }

 private:
  const SaveOptions& options_;
  std::deque<io::Temporary> files_;
  std::uint64_t size_ = 0;
};

// A model, split.
class Shards {
 public:
  Shards(Contents whole, std::vector<Map> parts)
      : total_(data_size(whole.tensors)),
        about_{{"total_size", total_}},
        metadata_(std::move(whole.metadata)),
        parts_(std::move(parts)) {
    // The envelope speaks of all the shards, so it goes into the index.
    if (const Node* envelope = metadata_.find(safetensors::kEnvelopeKey)) {
      about_.set(safetensors::kEnvelopeKey, *envelope);
      metadata_.erase(safetensors::kEnvelopeKey);
    }
  }

  void stage(std::span<const Path> paths, const Work& work, Staging& staging) const {
    std::uint64_t before = 0;
    Work overall{.threads = work.threads};
    if (work.progress) {
      overall.progress = [&](std::uint64_t done, std::uint64_t) {
        work.progress(before + done, total_);
      };
    }
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      staging.add(paths[i], [&](OutputStream& output) {
        safetensors::write_file({parts_[i], metadata_}, output, overall);
      });
      before += data_size(parts_[i]);
    }
  }

  void write_index(std::span<const Path> paths, OutputStream& output) const {
    Map weight_map;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Node name = paths[i].filename().string();
      for (const Map::Entry& entry : parts_[i]) weight_map.set(entry.key, name);
    }
    output.write(
        bytes_of(to_json(Map{{"metadata", about_}, {"weight_map", std::move(weight_map)}}) + '\n'));
  }

 private:
  std::uint64_t total_;
  Map about_, metadata_;
  std::vector<Map> parts_;
};

// Removes what is left of other models at `path`, whose entrance is now `entrance`.
void remove_others(const Path& path, const Path& entrance, std::span<const Path> shards) {
  std::set<Path> others;
  for (const Path& shard : existing_shards(path)) others.insert(shard);
  others.erase(entrance);
  for (const Path& shard : shards) others.erase(shard);
  for (const Path& other : others) io::remove_file(other);
  // transformers would prefer a single old file to the new shards.
  if (entrance != path && io::remove_file(path)) io::sync_directory(io::directory_of(path));
}

// The index must lead to whole shards throughout, so each has both names for a moment. Without hard
// links they keep their tags.
void drop_tags(const Shards& shards, std::span<const Path> tagged, const Path& path,
               const SaveOptions& options) {
  const std::vector<Path> customary = shard_paths(path, tagged.size());
  if (customary.front() == tagged.front()) return;
  for (std::size_t i = 0; i < tagged.size(); ++i) {
    if (!io::add_name(tagged[i], customary[i])) return;
  }
  io::sync_directory(io::directory_of(path));
  const auto index = io::open_output(index_of(path), {.permissions = options.permissions});
  shards.write_index(customary, *index);
  index->commit();
  for (const Path& shard : tagged) io::remove_file(shard);
}

}  // namespace

std::vector<Path> existing_shards(const Path& path) {
  std::vector<Path> found;
  if (!io::status_of(io::directory_of(path))) return found;
  if (io::link_status_of(index_of(path))) found.push_back(index_of(path));
  for (const std::string& name : io::list_directory(io::directory_of(path))) {
    if (is_shard_of(path, name)) found.push_back(path.parent_path() / name);
  }
  return found;
}

Sharded save_sharded(const Checkpoint& checkpoint, const Path& path, std::uint64_t largest_shard,
                     const SaveOptions& options, const std::function<void()>& check) {
  Contents whole = naming_file(path.string(), [&] { return safetensors::flatten(checkpoint); });
  std::vector<Map> parts = split(whole.tensors, largest_shard);
  Staging staging(options);
  if (parts.size() == 1) {
    staging.add(
        path, [&](OutputStream& output) { safetensors::write_file(whole, output, options.work); });
    check();
    staging.publish();
    if (options.replace) remove_others(path, path, {});
    return {path, 0, staging.size()};
  }
  const std::vector<Path> paths =
      options.replace ? unused_shard_paths(path, parts.size()) : shard_paths(path, parts.size());
  const Shards shards(std::move(whole), std::move(parts));
  shards.stage(paths, options.work, staging);
  staging.add(index_of(path), [&](OutputStream& output) { shards.write_index(paths, output); });
  check();
  const auto together = io::hold_off_abandonment();
  staging.publish();
  if (options.replace) {
    remove_others(path, index_of(path), paths);
    drop_tags(shards, paths, path, options);
  }
  return {index_of(path), paths.size(), staging.size()};
}

}  // namespace ckpt::formats::huggingface
