#include <ckpt/walk.h>
#include <simdjson.h>

#include <algorithm>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/safetensors/file.h"
#include "formats/safetensors/layout.h"

namespace ckpt::formats::safetensors {
namespace {

using Json = simdjson::dom::element;

constexpr std::string_view kWhiteSpace = " \t\r\n";

template <class Value>
Value expect(simdjson::simdjson_result<Value> result, std::string_view what) {
  Value value{};
  if (std::move(result).get(value) != simdjson::SUCCESS) {
    fail(ErrorKind::corrupt, "the safetensors header has no valid {}", what);
  }
  return value;
}

struct Extent {
  std::uint64_t begin, end;

  auto operator<=>(const Extent&) const = default;
};

class HeaderReader {
 public:
  HeaderReader(SourcePtr file, std::uint64_t data_start)
      : file_(std::move(file)), data_start_(data_start) {}

  Contents read(simdjson::dom::object header) && {
    for (const auto [key, value] : header) {
      try {
        key == kMetadataKey ? read_metadata(value) : read_tensor(key, value);
      } catch (const Error& error) {
        // No real tensor comes near a limit, so that too is damage.
        if (error.kind() != ErrorKind::limit) throw error.at_path(escape_key(key));
        throw Error(ErrorKind::corrupt, error.cause()).at_path(escape_key(key));
      }
    }
    require_exact_cover();
    return std::move(contents_);
  }

 private:
  std::uint64_t data_size() const { return file_->size() - data_start_; }

  void read_metadata(Json metadata) {
    if (metadata.is_null()) return;
    for (const auto [key, value] : expect(metadata.get_object(), "map")) {
      contents_.metadata.set(key, expect(value.get_string(), "text"));
    }
  }

  static DType read_dtype(std::string_view name) {
    if (const std::optional<DType> dtype = find_dtype(kDTypes, name)) return *dtype;
    fail(ErrorKind::unsupported,
         "unknown dtype {}; the header is damaged, or a newer libckpt may read it", repr(name));
  }

  static Extent read_extent(simdjson::dom::array offsets) {
    const Extent extent{expect(offsets.at(0).get_uint64(), "data_offsets"),
                        expect(offsets.at(1).get_uint64(), "data_offsets")};
    if (offsets.size() != 2 || extent.begin > extent.end) {
      fail(ErrorKind::corrupt, "the safetensors header has no valid data_offsets");
    }
    return extent;
  }

  void read_tensor(std::string_view name, Json entry) {
    Tensor tensor{.dtype = read_dtype(expect(entry["dtype"].get_string(), "dtype"))};
    for (const Json size : expect(entry["shape"].get_array(), "shape")) {
      tensor.shape.push_back(expect(size.get_uint64(), "shape"));
    }
    const Extent extent = read_extent(expect(entry["data_offsets"].get_array(), "data_offsets"));
    if (extent.end - extent.begin != tensor.byte_size() || !fills_whole_bytes(tensor)) {
      fail(ErrorKind::corrupt, "the header gives it {} bytes, which do not fit {} elements of {}",
           extent.end - extent.begin, tensor.element_count(), ckpt::name(tensor.dtype));
    }
    if (extent.end > data_size()) {
      fail(ErrorKind::corrupt, "the file is truncated: this tensor ends {} bytes after it does",
           extent.end - data_size());
    }
    pair_up_float4(tensor);
    tensor.source = slice(file_, data_start_ + extent.begin, extent.end - extent.begin);
    add(name, std::move(tensor), extent);
  }

  // The reference reader accepts a name twice if both entries agree.
  void add(const Node& name, Tensor tensor, Extent extent) {
    if (!contents_.tensors.find(name)) {
      contents_.tensors.set(name, std::move(tensor));
      extents_.push_back(extent);
      return;
    }
    // `positions_` catches up only here, since repeats are rare.
    for (std::size_t i = positions_.size(); i < extents_.size(); ++i) {
      positions_.set(contents_.tensors.begin()[static_cast<std::ptrdiff_t>(i)].key, i);
    }
    const Tensor& first = contents_.tensors.find(name)->tensor();
    if (extents_[positions_.find(name)->as_unsigned()] != extent || first.dtype != tensor.dtype ||
        first.shape != tensor.shape) {
      fail(ErrorKind::corrupt, "the header gives this name to two tensors");
    }
  }

  void require_exact_cover() {
    std::ranges::sort(extents_);
    std::uint64_t covered = 0;
    for (const auto [begin, end] : extents_) {
      if (begin != covered) {
        fail(ErrorKind::corrupt, "its tensors {} at byte {} of the data",
             begin < covered ? "overlap" : "leave a gap", std::min(begin, covered));
      }
      covered = end;
    }
    if (covered != data_size()) {
      fail(ErrorKind::corrupt, "{} bytes follow its last tensor", data_size() - covered);
    }
  }

  SourcePtr file_;
  std::uint64_t data_start_;
  Contents contents_;
  std::vector<Extent> extents_;
  Map positions_;  // In `extents_`, by name.
};

}  // namespace

// The format has no magic number. This allows for one damaged byte among the first ten.
bool looks_like_file(std::string_view head) {
  if (head.size() <= kLengthSize) return false;
  const auto high_zeros = std::ranges::count(head.substr(4, 4), '\0');
  std::string_view json = head.substr(kLengthSize);
  const auto next_token = [&] {
    json.remove_prefix(std::min(json.find_first_not_of(kWhiteSpace), json.size()));
    const std::string_view token = json.substr(0, 1);
    json.remove_prefix(token.size());
    return token;
  };
  const bool opens = next_token() == "{";
  const bool goes_on = std::string_view("\"}").find(next_token()) != head.npos;
  if (opens && goes_on) return high_zeros >= 3;
  const bool has_keys =
      json.find("data_offsets\"") != head.npos || json.find("_metadata__\"") != head.npos;
  return high_zeros == 4 && (opens || goes_on) && has_keys;
}

Contents read_file(const SourcePtr& file) {
  std::uint64_t length = 0;
  file->read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > file->size() - kLengthSize) {
    fail(ErrorKind::corrupt,
         "the file is truncated or damaged: it has {} bytes, but its safetensors header claims {}",
         file->size(), length);
  }
  if (length > kLargestHeader) {
    fail(ErrorKind::corrupt, "its header claims {} bytes, but safetensors allows only {}", length,
         kLargestHeader);
  }
  const Buffer padded(length + simdjson::SIMDJSON_PADDING);
  std::ranges::fill(padded.bytes().subspan(length), std::byte{});
  file->read(kLengthSize, padded.bytes().first(length));
  const std::string_view text = text_of(padded.bytes().first(length));

  simdjson::dom::parser parser;
  simdjson::dom::object header;
  const auto error = parser.parse(text.data(), text.size(), false).get(header);
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  if (error != simdjson::SUCCESS) {
    fail(ErrorKind::corrupt, "its safetensors header is damaged: {}",
         simdjson::error_message(error));
  }
  Contents contents = HeaderReader(file, kLengthSize + length).read(header);
  contents.untouched = text.substr(0, text.rfind('}') + 1).ends_with(kUntouchedEnding);
  return contents;
}

}  // namespace ckpt::formats::safetensors
