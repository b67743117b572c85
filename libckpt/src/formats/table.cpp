#include "formats/table.h"

#include <algorithm>

#include "container/container.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "formats/burn/burn.h"
#include "formats/dcp/dcp.h"
#include "formats/huggingface/huggingface.h"
#include "formats/numpy/numpy.h"
#include "formats/refusal.h"
#include "formats/safetensors/safetensors.h"
#include "formats/torch/torch.h"

namespace ckpt {
namespace formats {
namespace {

struct Row {
  Format format;
  std::string_view name;
  void (*write)(const Checkpoint&, OutputStream&, const SaveOptions&) = nullptr;
};

constexpr auto kRows = std::to_array<Row>({
    {Format::ckz, "ckz", container::write},
    {Format::pt, "pt", torch::write},
    {Format::safetensors, "safetensors", safetensors::write},
    {Format::mpk_gz, "mpk.gz", burn::write},
    {Format::mpk, "mpk", burn::write},
    {Format::bpk, "bpk", burn::write},
    {Format::json_gz, "json.gz", burn::write},
    {Format::json, "json", burn::write},
    {Format::npz, "npz", numpy::write},
    {Format::pt_legacy, "pt-legacy"},
    {Format::torchscript, "torchscript"},
    {Format::pickle, "pickle"},
    {Format::npy, "npy"},
    {Format::sharded, "sharded"},
    {Format::trainer, "trainer"},
    {Format::dcp, "dcp"},
});

constexpr auto kTorchExtensions =
    std::to_array<std::string_view>({".pth", ".pth.tar", ".ckpt", ".bin", ".th"});

const Row& row(Format format) { return *std::ranges::find(kRows, format, &Row::format); }

std::optional<Checkpoint> open_ckz(const Input& input, const OpenOptions& options) {
  if (!container::has_magic(input.head)) return std::nullopt;
  return container::open(input.bytes, input.name, input.path, options);
}

// A safetensors file starts with a length, which can look like any magic number, so it comes early.
constexpr std::array kOpeners{open_ckz,          safetensors::open, numpy::open,
                              huggingface::open, burn::open,        torch::open};

}  // namespace

Checkpoint open_file(Input input, const OpenOptions& options) {
  return naming_file(input.name, [&] {
    input.head.resize(std::min<std::uint64_t>(kHeadSize, input.bytes->size()));
    input.bytes->read(0, mutable_bytes_of(input.head));
    for (const auto open : kOpeners) {
      std::optional<Checkpoint> checkpoint = open(input, options);
      if (!checkpoint) continue;
      if (checkpoint->stored_size == 0) checkpoint->stored_size = input.bytes->size();
      if (!input.path.empty()) checkpoint->files.insert(checkpoint->files.begin(), input.path);
      return std::move(*checkpoint);
    }
    throw refusal(input);
  });
}

Checkpoint open_directory(const std::filesystem::path& directory, const OpenOptions& options) {
  return naming_file(directory.string(), [&] {
    for (const auto open : {dcp::open_directory, huggingface::open_directory}) {
      if (auto checkpoint = open(directory, options)) return std::move(*checkpoint);
    }
    fail(ErrorKind::unsupported, "is a directory, but not one checkpoint; name a checkpoint in it");
  });
}

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options) {
  const Row& target = row(options.format.value_or(Format::ckz));
  if (!target.write) fail(ErrorKind::unsupported, "{} can be read but not written", target.name);
  target.write(checkpoint, output, options);
}

}  // namespace formats

std::string_view name(Format format) { return formats::row(format).name; }

std::vector<Format> writable_formats() {
  std::vector<Format> writable;
  for (const formats::Row& row : formats::kRows) {
    if (row.write) writable.push_back(row.format);
  }
  return writable;
}

std::optional<Format> format_named(std::string_view wanted) {
  for (const Format format : writable_formats()) {
    if (name(format) == wanted) return format;
  }
  return std::nullopt;
}

std::optional<Format> format_of_extension(const std::filesystem::path& path) {
  const std::string file = path.filename();
  for (const Format format : writable_formats()) {
    if (file.ends_with(fmt::format(".{}", name(format)))) return format;
  }
  for (const std::string_view extension : formats::kTorchExtensions) {
    if (file.ends_with(extension)) return Format::pt;
  }
  return std::nullopt;
}

bool saves_in_one_pass(Format format) { return format == Format::ckz || format == Format::pt; }

}  // namespace ckpt
