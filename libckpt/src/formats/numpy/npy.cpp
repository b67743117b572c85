#include "formats/numpy/npy.h"

#include <ckpt/walk.h>

#include <algorithm>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/numpy/descr.h"
#include "formats/numpy/literal.h"
#include "formats/numpy/pickled.h"
#include "formats/pickle/builtins.h"
#include "formats/pickle/text.h"
#include "formats/storage/view.h"

namespace ckpt::formats::numpy {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kUsualHeaderSize = 128;
constexpr std::size_t kLargestHeader = 1 << 20;
// The magic number, the version and the header's length: 2 bytes of it in version 1, later 4.
constexpr std::size_t kShortPrefix = 10, kLongPrefix = 12;
constexpr unsigned kUtf8Version = 3;

struct Header {
  std::uint64_t size;
  Node descr;
  bool fortran_order;
  Shape shape;
};

Header read_header(const Peek& peek) {
  std::string start = peek(kUsualHeaderSize);
  if (start.size() < kLongPrefix || !start.starts_with(kMagic)) {
    fail(ErrorKind::corrupt, "is truncated or damaged: it has no .npy header");
  }
  const unsigned version = static_cast<unsigned char>(start[kMagic.size()]);
  if (version == 0 || version > kUtf8Version) {
    fail(ErrorKind::unsupported, "is in version {} of the .npy format; libckpt reads 1 to {}",
         version, kUtf8Version);
  }
  const std::size_t prefix = version == 1 ? kShortPrefix : kLongPrefix;
  const std::size_t length =
      version == 1 ? load<std::uint16_t>(&start[8]) : load<std::uint32_t>(&start[8]);
  if (length > kLargestHeader) {
    fail(ErrorKind::limit, "its .npy header is larger than {} bytes", kLargestHeader);
  }
  if (start.size() < prefix + length) start = peek(prefix + length);
  if (start.size() < prefix + length) fail(ErrorKind::corrupt, "is truncated within its header");
  const std::string text = start.substr(prefix, length);
  const Node fields = parse_literal(version == kUtf8Version ? text : pickle::latin1_to_utf8(text));
  return {prefix + length, fields["descr"], fields["fortran_order"].as_bool(),
          storage::shape_of(fields["shape"])};
}

Node read_objects(const SourcePtr& file, std::uint64_t position) {
  file->check();
  Dialect dialect;
  return pickle::load(file, position, dialect);
}

Node read_array(const SourcePtr& file, const Header& header) {
  const std::optional<std::uint64_t> width = element_size(header.descr);
  if (!width) return read_objects(file, header.size);
  const std::uint64_t count = Tensor{.shape = header.shape}.element_count();
  const std::uint64_t size = Tensor{DType::uint8, {count, *width}}.byte_size();
  if (file->size() - header.size != size) {
    fail(ErrorKind::corrupt,
         "is truncated or damaged: its header describes {} bytes, but {} follow", size,
         file->size() - header.size);
  }
  // No read will ever check the header of an empty array.
  if (size == 0) file->check();
  const SourcePtr bytes =
      storage::view(file, {.offset = header.size, .shape = {size}, .strides = {1}});

  const std::string descr = header.descr.is(Kind::text) ? header.descr.as_text() : "|";
  if (const std::optional<DType> dtype = dtype_of_code(descr.substr(1))) {
    const auto strides =
        header.fortran_order ? storage::column_major_strides : storage::row_major_strides;
    return Tensor{*dtype, header.shape,
                  storage::view(bytes, {.dtype = *dtype,
                                        .shape = header.shape,
                                        .strides = strides(header.shape),
                                        .big_endian = descr.starts_with('>')})};
  }
  return pickle::make_call("numpy", "ndarray",
                           {storage::node_of(header.shape), header.descr,
                            Tensor{DType::uint8, {size}, bytes, Map{{"numpy", "array"}}}, 0, Node(),
                            header.fortran_order ? "F" : "C"});
}

SourcePtr make_header(const Node& descr, bool fortran_order, const Node& shape) {
  std::string text =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}", to_literal(descr),
                  fortran_order ? "True" : "False", to_literal(shape));
  const bool is_simple = descr.is(Kind::text);
  const std::size_t prefix = is_simple ? kShortPrefix : kLongPrefix;
  text.append(-(prefix + text.size() + 1) % kAlignment, ' ').append(1, '\n');
  std::string header(kMagic);
  append_value<std::uint16_t>(header, is_simple ? 1 : kUtf8Version);
  append_value<std::uint32_t>(header, text.size());
  header.resize(prefix);
  return own(header + text);
}

}  // namespace

Node read_npy(const SourcePtr& file, const Peek& peek) {
  try {
    return expecting_structure("its .npy header",
                               [&] { return read_array(file, read_header(peek)); });
  } catch (const Error& error) {
    // What looks like a newer version or an unknown type may be damage.
    if (error.kind() != ErrorKind::corrupt) file->check();
    throw;
  }
}

const Node* tensor_within(const Node& array) {
  if (array.is(Kind::tensor)) return &array;
  if (!pickle::is_named(array, "numpy", "ndarray")) return nullptr;
  const Node& arguments = array.object().arguments;
  const bool fits = arguments.find(5) && arguments[2].is(Kind::tensor) &&
                    arguments[2].tensor().source && arguments[3] == 0 && arguments[4] == Node();
  return fits ? &arguments[2] : nullptr;
}

std::optional<std::vector<SourcePtr>> npy_parts(const Node& node) {
  if (node.is(Kind::tensor)) {
    const Tensor& tensor = node.tensor();
    const std::string descr = byte_order_of(tensor.dtype) + std::string(*code_of(tensor.dtype));
    return {{make_header(descr, false, storage::node_of(tensor.shape)), tensor.source}};
  }
  if (const Node* bytes = tensor_within(node)) {
    const Node& arguments = node.object().arguments;
    return {{make_header(arguments[1], arguments[5] == "F", arguments[0]), bytes->tensor().source}};
  }
  const std::optional<Shape> shape = shape_of_pickled_array(node);
  const auto is_numpy = [](const NamedTensor& named) { return is_numpy_value(named.tensor()); };
  if (!shape || !std::ranges::all_of(tensors(node), is_numpy)) return std::nullopt;
  std::vector<SourcePtr> parts = pickle::Pickler::dump(node, save_value);
  parts.insert(parts.begin(), make_header("|O", false, storage::node_of(*shape)));
  return parts;
}

}  // namespace ckpt::formats::numpy
