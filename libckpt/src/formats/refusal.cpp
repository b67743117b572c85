#include "formats/refusal.h"

#include <algorithm>
#include <cctype>

#include "container/container.h"
#include "core/fail.h"
#include "core/text.h"

namespace ckpt::formats {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view explanation;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "version https://git-lfs",
     "is a Git LFS pointer, not the checkpoint itself; run `git lfs pull` to fetch that"},
    {0, "GGUF",
     "is a GGUF file, an inference format that libckpt does not read; use the safetensors or "
     "PyTorch file that it was made from"},
    {0, "\x89HDF\r\n\x1a\n",
     "is an HDF5 file, which libckpt does not read; load it with Keras or h5py and save the arrays "
     "with numpy.savez"},
    {257, "ustar",
     "is a tar archive; unpack it or, if PyTorch 0.1 wrote it, load and save it with PyTorch"},
    {0, "PK\3\4", "is a zip archive, but not one of torch.save or NumPy; unpack it first"},
    {0, "\x1f\x8b", "is gzip data that holds no Burn record; unpack it first"},
    {0, "\x28\xb5\x2f\xfd", "is compressed with zstd; unpack it first, or pipe it from `zstdcat`"},
    {0, "\xfd\x37zXZ\0"sv, "is compressed with xz; unpack it first, or pipe it from `xzcat`"},
});

bool is_markup(std::string_view head) {
  head = without_byte_order_mark(head);
  const std::size_t start = head.find_first_not_of(" \t\r\n");
  return start != head.npos && head[start] == '<' && head.find('>') != head.npos &&
         head.find('\0') == head.npos;
}

// A container or a class, and then its place in the memo, as a line of text.
bool is_text_pickle(std::string_view head) {
  return head.find_first_of("(c") == 0 &&
         (head.find("p0\n") != head.npos || head.find("p1\n") != head.npos);
}

}  // namespace

Error refusal(const Input& input) {
  const std::string_view head = input.head;
  if (head.empty()) return {ErrorKind::corrupt, "is empty; its save or download never finished"};
  if (container::has_ending(*input.bytes)) {
    return {ErrorKind::corrupt, "is a ckz file whose first bytes are damaged"};
  }
  for (const auto& [offset, magic, explanation] : kSignatures) {
    if (head.substr(std::min(offset, head.size())).starts_with(magic)) {
      return {ErrorKind::unsupported, std::string(explanation)};
    }
  }
  if (is_markup(head)) {
    return {ErrorKind::unsupported,
            "is an HTML page, not a checkpoint; the download probably hit an error or login page"};
  }
  if (is_text_pickle(head)) {
    return {ErrorKind::unsupported,
            "is a pickle of protocol 0, which libckpt does not read; load it in Python and save it "
            "with protocol=2"};
  }
  if (std::ranges::all_of(head, [](char byte) { return byte == 0; })) {
    return {ErrorKind::corrupt, "starts with zeros; its save or download never finished"};
  }
  constexpr std::size_t kSmallestCheckpoint = 10;  // An empty safetensors file.
  if (head.size() < kSmallestCheckpoint) {
    return {ErrorKind::corrupt, fmt::format("is truncated: it has only {} bytes", head.size())};
  }
  return {ErrorKind::unsupported,
          fmt::format("is in no checkpoint format that libckpt knows, or its start is damaged (it "
                      "begins \"{}\")",
                      head.substr(0, 8))};
}

}  // namespace ckpt::formats
