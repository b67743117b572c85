// The targets that check that what is written reads back the same.
#include <ckpt/walk.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "codec/prediction.h"
#include "container/node_table.h"
#include "core/fail.h"
#include "targets.h"

namespace ckpt::fuzz {
namespace {

using codec::Predictor;

constexpr std::size_t kMostPaths = 500;
constexpr std::uint64_t kLargestTensor = 2 << 10;

std::string repeated(std::string_view pattern, std::size_t size) {
  std::string bytes = pattern.empty() ? "\1" : std::string(pattern);
  while (bytes.size() < size) bytes += bytes;
  return bytes.substr(0, size);
}

// In allocations of exactly the promised sizes, so that ASan sees any access beyond.
std::string decoded(Bytes coded, unsigned width, Predictor predictor, Bytes reference,
                    std::size_t size) {
  std::vector<std::byte> padded(coded.size() + codec::kSlack), block(size);
  std::ranges::copy(coded, padded.begin());
  coded = Bytes(padded).first(coded.size());
  if (predictor == Predictor::none) {
    codec::decode_block(coded, block);
  } else {
    codec::decode_predicted(coded, width, predictor, reference, block);
  }
  return std::string(text_of(block));
}

// The structure, the ties and the tensors' bytes, in a form that can be compared.
std::string spelled_out(const Node& root) {
  std::string spelling;
  std::map<const Source*, std::string> first_paths;
  walk(root, [&](const std::string& path, const Node& node) {
    spelling += fmt::format("{}: {} {}", path, name(node.kind()), repr(node, 40));
    if (node.is_scalar()) spelling += container::encode_tree(node);
    const SourcePtr source = node.is(Kind::tensor) ? node.tensor().source : nullptr;
    if (source && source->size() > 0) {
      spelling += first_paths.try_emplace(source.get(), path).first->second + source->read_all();
    }
    spelling += '\n';
    return true;
  });
  return spelling;
}

Node small_tree(std::string_view table) {
  std::map<std::uint64_t, SourcePtr> blobs;
  const Node root = container::decode_tree(table, [&](std::uint64_t number, const Tensor& tensor) {
    if (tensor.byte_size() > kLargestTensor) fail(ErrorKind::limit, "too large to fuzz");
    SourcePtr& blob = blobs[number];
    if (!blob) blob = source_of(repeated(table.substr(number % table.size()), tensor.byte_size()));
    return blob;
  });
  std::size_t paths = 0;
  walk(root, [&](const std::string&, const Node&) {
    if (++paths > kMostPaths) fail(ErrorKind::limit, "too large to fuzz");
    return true;
  });
  return root;
}

bool has_objects(const Node& root) {
  bool found = false;
  walk(root, [&](const std::string&, const Node& node) {
    found = found || node.is(Kind::object) ||
            (node.is(Kind::map) && !node.map().type.is(Kind::null)) ||
            (node.is(Kind::tensor) && !node.tensor().attributes.is(Kind::null));
    return !found;
  });
  return found;
}

}  // namespace

// The input is a dtype, a predictor and a u16 number of elements, then bytes. Those are decoded as
// a block; and they are repeated to fill a block, which is coded and decoded.
void code_block(std::string_view input) {
  if (input.size() < 4) return;
  const DType dtype = all_dtypes()[load<std::uint8_t>(input.data()) % all_dtypes().size()].dtype;
  const codec::Layout layout = codec::layout_of(dtype);
  const auto offered = static_cast<Predictor>(load<std::uint8_t>(&input[1]) %
                                              (static_cast<unsigned>(codec::kLastPredictor) + 1));
  const std::size_t count = load<std::uint16_t>(&input[2]) + 1;
  const std::size_t size = std::min(count * layout.width, codec::kBlockSize);
  input.remove_prefix(4);

  const std::string block = repeated(input, size);
  const std::size_t reference_size = codec::reference_size(offered, size);
  const std::string reference = repeated(input.substr(0, input.size() / 8 * 8), reference_size);
  attempt([&] { decoded(bytes_of(input), layout.width, offered, bytes_of(reference), size); });

  if (offered > Predictor::difference && dtype != DType::float32) return;
  Buffer coded;
  Predictor used = Predictor::none;
  if (offered == Predictor::none) {
    const bool surely_finite = codec::encode_block(bytes_of(block), layout, coded);
    require(!surely_finite || component(dtype) != dtype ||
                finiteness(dtype, bytes_of(block)) == Finiteness::finite,
            "the encoder overlooked NaN or infinity");
  } else {
    used = codec::encode_predicted(bytes_of(block), layout, offered, bytes_of(reference), coded);
  }
  require(decoded(coded.bytes(), layout.width, used, bytes_of(reference), size) == block,
          "a block decodes to other bytes");
}

// The input is a byte that picks a format, then a node table. A writer may refuse the tree.
void write_then_read(std::string_view input) {
  if (input.empty()) return;
  const std::vector<Format> formats = writable_formats();
  const Format format = formats[load<std::uint8_t>(input.data()) % formats.size()];
  Node root;
  std::string file;
  const bool saved = attempt([&] {
    root = small_tree(input.substr(1));
    file = written_by([&](OutputStream& output) {
      save({root}, output, {.format = format, .work = kOneThread});
    });
  });
  if (!saved) return;
  // A pickle's reader gives meaning to some objects, which a made-up one need not live up to.
  if ((format == Format::pt || format == Format::npz) && has_objects(root)) {
    read_file(file);
    return;
  }
  const Checkpoint read = open(source_of(file), "written", {.thorough = true});
  if (const std::string expected = spelled_out(root); spelled_out(read.root) != expected) {
    require(false, fmt::format("{} turns\n{}\ninto\n{}", name(format), printable(expected),
                               printable(spelled_out(read.root))));
  }
  require(verify(read, kOneThread).damage.empty(), "a new file is damaged");
}

}  // namespace ckpt::fuzz
