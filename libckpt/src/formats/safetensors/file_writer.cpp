#include <ckpt/json.h>
#include <fmt/compile.h>

#include <algorithm>
#include <numeric>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/safetensors/file.h"
#include "formats/safetensors/layout.h"
#include "io/output.h"

namespace ckpt::formats::safetensors {
namespace {

void append_entry(std::string& header, const Map::Entry& entry, std::uint64_t offset) {
  const Tensor& tensor = entry.value.tensor();
  header += to_json(entry.key);
  header.append(R"(:{"dtype":")")
      .append(*find_name(kDTypes, tensor.dtype))
      .append(R"(","shape":[)");
  for (const std::uint64_t& size : tensor.shape) {
    const bool last = &size == &tensor.shape.back();
    header += fmt::to_string(last && tensor.dtype == DType::float4_e2m1fn_x2 ? 2 * size : size);
    if (!last) header += ',';
  }
  fmt::format_to(std::back_inserter(header), FMT_COMPILE(R"(],"data_offsets":[{},{}]}})"), offset,
                 offset + tensor.source->size());
}

std::string make_header(const Contents& contents, std::span<const std::uint64_t> offsets) {
  std::string header(kLengthSize, '\0');
  header += '{';
  const char* separator = "";
  if (!contents.metadata.empty()) {
    header += fmt::format("\"{}\":{}", kMetadataKey, to_json(contents.metadata));
    separator = ",";
  }
  auto offset = offsets.begin();
  for (const Map::Entry& entry : contents.tensors) {
    header += std::exchange(separator, ",");
    append_entry(header, entry, *offset++);
  }
  header += contents.untouched ? kUntouchedEnding : "}";
  header.resize(ceil_div(header.size(), 8) * 8, ' ');
  const std::uint64_t length = header.size() - kLengthSize;
  if (length > kLargestHeader) {
    fail(ErrorKind::unsupported,
         "the names and the values that are not tensors take {} bytes, and safetensors allows {}; "
         "leave some out with --exclude, or use --to ckz",
         length, kLargestHeader);
  }
  store(header.data(), length);
  return header;
}

}  // namespace

std::optional<Tensor> as_stored(const Tensor& tensor) {
  const bool lone_pair = tensor.dtype == DType::float4_e2m1fn_x2 && tensor.shape.empty();
  if (!find_name(kDTypes, tensor.dtype) || !fills_whole_bytes(tensor) || lone_pair)
    return std::nullopt;
  Tensor stored{tensor.dtype, tensor.shape, tensor.source};
  pair_up_float4(stored);
  return stored;
}

void write_file(const Contents& contents, OutputStream& output, const Work& work) {
  const auto tensor_at = [&](std::size_t i) -> const Tensor& {
    return contents.tensors.begin()[static_cast<std::ptrdiff_t>(i)].value.tensor();
  };
  // Gaps are forbidden, so only putting the widest elements first keeps every tensor aligned.
  std::vector<std::size_t> order(contents.tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<unsigned> widths;
  widths.reserve(order.size());
  for (const std::size_t i : order) widths.push_back(info(tensor_at(i).dtype).bits);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return widths[i]; });

  std::vector<SourcePtr> sources;
  sources.reserve(order.size());
  std::vector<std::uint64_t> offsets(order.size());
  std::uint64_t end = 0;
  for (const std::size_t i : order) {
    sources.push_back(tensor_at(i).source);
    offsets[i] = std::exchange(end, end + sources.back()->size());
  }
  output.write(bytes_of(make_header(contents, offsets)));
  io::write_sources(sources, output, work);
}

}  // namespace ckpt::formats::safetensors
