// Open any checkpoint as a tree; write a tree in any format.
#pragma once

#include <ckpt/stream.h>
#include <ckpt/tree.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace CKPT_PUBLIC ckpt {

std::string_view version();

enum class Format : std::uint8_t {
  ckz,
  pt,
  safetensors,
  mpk_gz,
  mpk,
  bpk,
  json_gz,
  json,
  npz,
  // Read only:
  pt_legacy,
  torchscript,
  pickle,
  npy,
  sharded,  // A Hugging Face model in several files.
  trainer,  // A Hugging Face Trainer's checkpoint directory.
  dcp,      // A torch.distributed.checkpoint directory.
};

// "ckz", "mpk.gz". A writable format's name is also its extension.
std::string_view name(Format format);
std::vector<Format> writable_formats();
// Both know only writable formats. Extensions include the customary ones: .pth, .ckpt, .bin.
std::optional<Format> format_named(std::string_view name);
std::optional<Format> format_of_extension(const std::filesystem::path& path);

// An open checkpoint. Tensors are read when asked for, and keep the file open while they live.
struct Checkpoint {
  Node root{};
  // About the checkpoint and not part of the tree: "step", "metrics", "run", ... (docs/format.md).
  // It holds no tensors.
  Map metadata{};

  Format format = Format::ckz;
  // Whether reading detects damaged tensor data.
  bool checksummed = false;
  // The bytes that it takes, in all its files.
  std::uint64_t stored_size = 0;
  // The files that it is read from; none for a stream.
  std::vector<std::filesystem::path> files{};
  // The name of the file in the same directory that it stores differences from, if any.
  std::string base{};
  // Checks the stored bytes that reading every tensor does not. Call it last; it may be empty.
  std::function<void()> audit{};
};

struct OpenOptions {
  // Reads also check stored bytes that do not affect the values, such as padding.
  bool thorough = false;
  // A promise to read no byte of a tensor twice. A ckz pipe is then consumed as it arrives.
  bool single_pass = false;
  // Most tensors will be read, so gzip and JSON are unpacked while opening, which saves a pass.
  bool reads_tensors = false;
  // Where sequential input is spooled if it must be; by default, the temporary directory.
  std::filesystem::path spool_directory{};
};

// Formats are recognised by content. `path` may be a file, a pipe, "-" for standard input, or a
// directory that is one checkpoint.
Checkpoint open(const std::filesystem::path& path, const OpenOptions& options = {});
// From the bytes of a file that lies elsewhere; `name` is for error messages.
Checkpoint open(SourcePtr file, const std::string& name, const OpenOptions& options = {});
Checkpoint open(std::unique_ptr<InputStream> stream, const OpenOptions& options = {});

struct SaveOptions {
  // By default the path's extension decides; an unknown extension, or a stream, means ckz.
  std::optional<Format> format{};
  // If false, an existing file is an error (EEXIST).
  bool replace = true;
  // Before the umask. A file that is replaced passes on its own, as far as these allow.
  std::filesystem::perms permissions = std::filesystem::perms(0666);
  // A ckz file in the same directory: store only the differences from it.
  std::filesystem::path base{};
  Work work{};
};

// Writes `checkpoint.root` and `checkpoint.metadata`; "-" is standard output. On return the file
// is durable. On failure, or after a crash, the path holds what it held before.
void save(const Checkpoint& checkpoint, const std::filesystem::path& path,
          const SaveOptions& options = {});
// Commits `output` when all is written.
void save(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options = {});

// Whether saving in this format reads each byte of each tensor only once.
bool saves_in_one_pass(Format format);

struct Verdict {
  std::optional<Format> format{};  // None if the file did not open.
  bool checksummed = false;
  std::uint64_t tensor_count = 0;
  // One for each damaged tensor, or for the file as a whole. Empty if it is intact.
  std::vector<Error> damage{};
  // The paths of the tensors that hold NaN, and of the others that hold infinity.
  std::vector<std::string> with_nan{}, with_infinity{};
};

// Reads and checks every stored byte. Errors other than damage are thrown.
Verdict verify(const std::filesystem::path& path, const Work& work = {});
// The same for an open checkpoint, which should have been opened `thorough`.
Verdict verify(const Checkpoint& checkpoint, const Work& work = {});

// A hash of dtype, shape and elements that is the same in every format. It is free when
// `tensor.source->summary()` exists; otherwise the tensor is read.
Hash content_hash(const Tensor& tensor, const Work& work = {});

}  // namespace CKPT_PUBLIC ckpt
