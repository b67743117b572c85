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

std::string shard_name(const Path& path, std::size_t number, std::size_t count) {
  return fmt::format("{}-{:05}-of-{:05}.safetensors", path.stem().string(), number, count);
}

bool is_shard_of(const Path& path, std::string name) {
  if (name.size() != shard_name(path, 0, 0).size()) return false;
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  const auto stem_size = static_cast<std::ptrdiff_t>(path.stem().string().size());
  std::replace_if(name.begin() + stem_size, name.end(), is_digit, '0');
  return name == shard_name(path, 0, 0);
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
    try {
      file.create([] {});
      const auto output = io::open_output(file.path(), {.permissions = options_.permissions});
      write(*output);
      output->commit();
    } catch (const Error& error) {
      if (!error.file().empty() && error.file() != file.path()) throw;
      throw Error(error.kind(), error.cause(), error.system_code())
          .at_path(error.path())
          .in_file(path.string());
    }
    size_ += io::status_of(file.path()).value_or(io::Status()).size;
  }

  // The last file is the entrance to the others. The `old` files go once they are not needed.
  void publish(std::set<Path> old) {
    const Path directory = io::directory_of(files_.back().destination());
    // An old index must not lead to a mix of old and new shards.
    if (files_.size() > 1 && io::link_status_of(files_.front().destination()) && options_.replace) {
      io::remove_file(files_.back().destination());
      io::sync_directory(directory);
    }
    std::size_t published = 0;
    try {
      for (; published < files_.size(); ++published) {
        if (published + 1 == files_.size()) io::sync_directory(directory);
        files_[published].publish(options_.replace);
      }
    } catch (const Error&) {
      while (published > 0) io::remove_file(files_[--published].destination());
      throw;
    }
    io::sync_directory(directory);
    for (const io::Temporary& file : files_) old.erase(file.destination());
    for (const Path& path : old) io::remove_file(path);
    if (!old.empty()) io::sync_directory(directory);
  }

 private:
  const SaveOptions& options_;
  std::deque<io::Temporary> files_;
  std::uint64_t size_ = 0;
};

void stage_shards(Contents whole, std::vector<Map> shards, const Path& path, const Work& work,
                  Staging& staging) {
  const std::uint64_t total = data_size(whole.tensors);
  // The envelope speaks of all the shards, so it goes into the index.
  Map about{{"total_size", total}};
  if (const Node* envelope = whole.metadata.find(safetensors::kEnvelopeKey)) {
    about.set(safetensors::kEnvelopeKey, *envelope);
    whole.metadata.erase(safetensors::kEnvelopeKey);
  }
  std::uint64_t before = 0;
  Work overall{.threads = work.threads};
  if (work.progress) {
    overall.progress = [&](std::uint64_t done, std::uint64_t) {
      work.progress(before + done, total);
    };
  }
  Map weight_map;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const Node name = shard_name(path, i + 1, shards.size());
    const Contents shard{std::move(shards[i]), whole.metadata};
    for (const Map::Entry& entry : shard.tensors) weight_map.set(entry.key, name);
    staging.add(path.parent_path() / name.as_text(),
                [&](OutputStream& output) { safetensors::write_file(shard, output, overall); });
    before += data_size(shard.tensors);
  }
  const std::string index =
      to_json(Map{{"metadata", std::move(about)}, {"weight_map", std::move(weight_map)}}) + '\n';
  staging.add(index_of(path), [&](OutputStream& output) { output.write(bytes_of(index)); });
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
  std::vector<Map> shards = split(whole.tensors, largest_shard);
  const std::size_t count = shards.size();
  Staging staging(options);
  if (count == 1) {
    staging.add(
        path, [&](OutputStream& output) { safetensors::write_file(whole, output, options.work); });
  } else {
    stage_shards(std::move(whole), std::move(shards), path, options.work, staging);
  }
  check();
  std::set<Path> old;
  if (options.replace) {
    for (const Path& shard : existing_shards(path)) old.insert(shard);
    // transformers would prefer a single old file to the new shards.
    if (io::link_status_of(path)) old.insert(path);
  }
  staging.publish(std::move(old));
  return {count == 1 ? path : index_of(path), count == 1 ? 0 : count, staging.size()};
}

}  // namespace ckpt::formats::huggingface
