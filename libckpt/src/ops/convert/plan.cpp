// Settles the name and format of a conversion's result before anything is read.
#include "ops/convert/plan.h"

#include <ckpt/convert.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/fail.h"

namespace ckpt {
namespace {

using io::Path;

[[noreturn]] void refuse(const Path& file, std::string cause) {
  throw Error(ErrorKind::mismatch, std::move(cause)).in_file(file.string());
}

bool is_burn(Format format) {
  return format == Format::mpk_gz || format == Format::mpk || format == Format::bpk ||
         format == Format::json_gz || format == Format::json;
}

// The name without its extension. The digits of "loss=0.12" are none.
std::string stem_of(const Path& source) {
  Path name = source.has_filename() ? source.filename() : source.parent_path().filename();
  if (source == "-" || name.empty() || name == "." || name == "..") {
    refuse(source, "has no name to give to the result; name the destination");
  }
  if (io::is_directory(io::status_of(source))) return name;
  if (name.string().ends_with(".index.json")) name = name.stem().stem();
  if (name.extension() == ".gz" || name.extension() == ".tar") name = name.stem();
  const std::string extension = name.extension();
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
  const bool is_word =
      extension.size() > 1 && std::all_of(extension.begin() + 1, extension.end(), is_letter);
  return is_word ? name.stem() : name;
}

Format settle_format(const Path& source, std::optional<Format> by_extension,
                     const ConvertOptions& options) {
  std::optional<Format> format = options.format ? options.format : by_extension;
  if (!format && !options.base.empty()) format = Format::ckz;
  if (!format && options.max_shard_size != 0) format = Format::safetensors;
  if (!format && !options.like.empty()) format = format_of_extension(options.like);
  if (!format) {
    refuse(source, "say which format to write, with --to or the destination's extension");
  }
  const auto require = [&](bool given, bool fits, std::string_view rule) {
    if (given && !fits) fail(ErrorKind::mismatch, "{}, not {}", rule, name(*format));
  };
  require(!options.base.empty(), format == Format::ckz, "--base is for ckz");
  require(options.max_shard_size != 0, format == Format::safetensors,
          "--max-shard-size is for safetensors");
  require(!options.like.empty() || options.burn_layout, is_burn(*format),
          "--like and --layout are for Burn's formats, such as mpk and bpk");
  return *format;
}

void require_consistent(const ConvertOptions& options) {
  const bool for_burn = !options.like.empty() || options.burn_layout;
  if (!options.like.empty() && options.burn_layout) {
    fail(ErrorKind::mismatch, "give either --like or --layout");
  }
  if (!for_burn &&
      !(options.matrix_kinds.linear.empty() && options.matrix_kinds.embedding.empty())) {
    fail(ErrorKind::mismatch, "--linear and --embedding need --like or --layout burn");
  }
}

// What the path leads to through links; for "-", what standard input is connected to.
std::optional<io::Status> source_status(const Path& source) {
  return io::status_of(source == "-" ? "/dev/stdin" : source);
}

}  // namespace

std::filesystem::perms ops::permissions_like(const Path& source, std::vector<Path> files) {
  using std::filesystem::perms;
  files.push_back(source);
  auto allowed = perms(0666);
  for (const Path& file : files) {
    const std::optional<io::Status> status = source_status(file);
    if (!status || status->type == io::Status::Type::other) continue;
    // A read-only source still gives a result that its owner can change.
    allowed &= status->permissions | perms::owner_read | perms::owner_write;
  }
  return allowed;
}

void ops::require_distinct(std::span<const Path> sources, const Path& destination) {
  const auto target = io::status_of(destination == "-" ? "/dev/stdout" : destination);
  if (!io::is_file(target)) return;
  for (const Path& source : sources) {
    const std::optional<io::Status> status = source_status(source);
    if (!status || !status->same_file(*target)) continue;
    refuse(destination, "is the source, which is never replaced; name another destination");
  }
}

Conversion plan_conversion(const Path& source, const Path& destination,
                           const ConvertOptions& options) {
  require_consistent(options);
  const bool sharded = options.max_shard_size != 0;
  if (destination == "-" && sharded) refuse(destination, "shards cannot go to standard output");
  const bool is_folder =
      !destination.empty() && destination != "-" &&
      (!destination.has_filename() || io::is_directory(io::status_of(destination)) ||
       (sharded && !format_of_extension(destination)));
  const auto by_extension = is_folder ? std::nullopt : format_of_extension(destination);
  if (options.format && by_extension && options.format != by_extension) {
    refuse(destination, fmt::format("its extension means {}, which contradicts --to {}",
                                    name(*by_extension), name(*options.format)));
  }
  Conversion conversion{source, destination, settle_format(source, by_extension, options),
                        is_folder || sharded};
  if (is_folder || destination.empty()) {
    const Path beside = (source.has_filename() ? source : source.parent_path()).parent_path();
    // transformers looks for this name in a model's directory.
    const std::string stem = is_folder && sharded ? "model" : stem_of(source);
    conversion.destination =
        (is_folder ? destination : beside) / fmt::format("{}.{}", stem, name(conversion.format));
  }
  ops::require_distinct({&source, 1}, conversion.destination);
  return conversion;
}

std::vector<Conversion> plan_conversions(std::span<const Path> sources, const Path& directory,
                                         const ConvertOptions& options) {
  std::set<std::pair<std::uint64_t, std::uint64_t>> source_files;
  for (const Path& source : sources) {
    if (const auto status = io::status_of(source))
      source_files.emplace(status->device, status->inode);
  }
  std::vector<Conversion> conversions;
  std::map<Path, Path> source_of;
  for (const Path& source : sources) {
    // Each of several sharded models needs a directory to itself.
    const bool own_folder = options.max_shard_size != 0 && sources.size() > 1;
    const Path folder = own_folder ? directory / stem_of(source) / "" : directory / "";
    const Path& destination =
        conversions.emplace_back(plan_conversion(source, folder, options)).destination;
    if (const auto [other, is_new] = source_of.emplace(destination, source); !is_new) {
      refuse(destination, fmt::format("would be the result of both {} and {}",
                                      other->second.string(), source.string()));
    }
    const std::optional<io::Status> taken = io::status_of(destination);
    if (taken && source_files.contains({taken->device, taken->inode})) {
      ops::require_distinct(sources, destination);
    }
  }
  return conversions;
}

}  // namespace ckpt
