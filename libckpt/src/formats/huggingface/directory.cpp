// Reads the directory of a model, or of a Trainer's checkpoint, as one tree.
#include "io/directory.h"

#include <ckpt/json.h>

#include <algorithm>

#include "core/fail.h"
#include "formats/dcp/dcp.h"
#include "formats/huggingface/huggingface.h"
#include "formats/huggingface/parts.h"
#include "io/input.h"

namespace ckpt::formats::huggingface {
namespace {

using io::Path;
using Names = std::vector<std::string>;

constexpr std::uint64_t kLargestJson = 1 << 30;
constexpr std::string_view kTrainerState = "trainer_state.json";

// In the order in which transformers prefers them. Each may have an index instead.
constexpr auto kModelNames = std::to_array<std::string_view>(
    {"model.safetensors", "pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin",
     "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"});
constexpr auto kSettings = std::to_array<std::string_view>(
    {kTrainerState, "config.json", "adapter_config.json", "generation_config.json"});

bool contains(const auto& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

Names visible_names(const Path& directory) {
  Names names = io::list_directory(directory);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

bool holds_state(const std::string& name) {
  const std::optional<Format> format = format_of_extension(name);
  return format == Format::pt || format == Format::safetensors || format == Format::ckz ||
         name.ends_with(".pkl");
}

bool is_index(const std::string& name) {
  return name.ends_with(kIndexSuffix) && holds_state(Path(name).stem().stem());
}

bool is_shard(const std::string& name) {
  return holds_state(name) && name.find("-of-0") != name.npos;
}

std::optional<std::string> model_file(const Names& names) {
  for (const std::string_view known : kModelNames) {
    for (const std::string& name : {std::string(known), fmt::format("{}{}", known, kIndexSuffix)}) {
      if (contains(names, name)) return name;
    }
  }
  if (std::ranges::count_if(names, is_index) == 1) return *std::ranges::find_if(names, is_index);
  return std::nullopt;
}

// Whether the model is all that the directory is about, and not one of a run's checkpoints.
bool is_model_directory(const Names& names, const std::string& model) {
  const auto is_other = [&](const std::string& name) {
    return name != model && holds_state(name) && !is_shard(name);
  };
  return contains(names, "config.json") || contains(names, "adapter_config.json") ||
         std::ranges::none_of(names, is_other);
}

class TrainerReader {
 public:
  explicit TrainerReader(const OpenOptions& options) : options_(options) {}

  Checkpoint read(const Path& directory, const Names& names) && {
    Checkpoint whole;
    Map root;
    if (const std::optional<std::string> model = model_file(names)) {
      const Checkpoint weights = open_part(directory / *model);
      root.set("model", weights.root);
      taken_ = weights.files;
    }
    add_files(directory, names, root);
    for (const std::string& name : names) {
      if (io::is_directory(io::status_of(directory / name))) add_folder(directory / name, root);
    }
    const Node* state = root.find("trainer_state");
    const Node* step = state ? state->find("global_step") : nullptr;
    if (step && step->is(Kind::integer)) whole.metadata.set("step", *step);
    whole.root = std::move(root);
    return std::move(parts_).finish(std::move(whole), Format::trainer);
  }

 private:
  Checkpoint open_part(const Path& path) {
    if (!io::is_file(io::status_of(path))) {
      fail(ErrorKind::corrupt, "{} is not a file, or is a link that leads nowhere",
           path.filename().string());
    }
    Checkpoint part = ckpt::open(path, options_);
    parts_.add(part);
    return part;
  }

  Node read_json(const Path& path) {
    const std::string text = io::read_file(path, kLargestJson);
    parts_.add({.stored_size = text.size(), .files = {path}});
    return naming_file(path.string(), [&] { return parse_json(text); });
  }

  // Each file goes under its name, without the extension unless that is needed to tell two apart.
  static void put(Map& into, const Path& file, Node value) {
    const std::string stem = file.stem();
    into.set(into.find(stem) ? file.filename().string() : stem, std::move(value));
  }

  void add_files(const Path& directory, const Names& names, Map& into) {
    for (const std::string& name : names) {
      const Path path = directory / name;
      if (std::ranges::count(taken_, path) != 0) continue;
      if (contains(kSettings, name)) put(into, path, read_json(path));
      if (holds_state(name)) put(into, path, open_part(path).root);
    }
  }

  // FSDP, DeepSpeed and named adapters keep their state one level down.
  void add_folder(const Path& folder, Map& into) {
    std::string key = folder.filename();
    if (into.find(key)) key += '/';
    if (const std::optional<Checkpoint> part = dcp::open_directory(folder, options_)) {
      parts_.add(*part);
      into.set(key, part->root);
      return;
    }
    Map files;
    add_files(folder, visible_names(folder), files);
    if (!files.empty()) into.set(key, std::move(files));
  }

  const OpenOptions& options_;
  Parts parts_;
  std::vector<Path> taken_;
};

}  // namespace

std::optional<Checkpoint> open_directory(const Path& directory, const OpenOptions& options) {
  const Names names = visible_names(directory);
  // A Trainer's output directory holds the final model beside the checkpoints.
  const auto is_checkpoint = [](const std::string& name) {
    return name.starts_with("checkpoint-");
  };
  if (std::ranges::any_of(names, is_checkpoint)) return std::nullopt;

  const std::optional<std::string> model = model_file(names);
  if (!model && std::ranges::any_of(names, is_shard)) {
    fail(ErrorKind::corrupt, "holds shards but no index; its save or download never finished");
  }
  if (contains(names, kTrainerState) || (model && contains(names, "optimizer.pt"))) {
    return TrainerReader(options).read(directory, names);
  }
  if (!model || !is_model_directory(names, *model)) return std::nullopt;
  if (!io::is_file(io::status_of(directory / *model))) return std::nullopt;
  return ckpt::open(directory / *model, options);
}

}  // namespace ckpt::formats::huggingface
