#include "formats/burn/vocabulary.h"

#include <algorithm>

#include "codec/hash.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "formats/dtypes.h"

namespace ckpt::formats::burn {
namespace {

// "Bool" is the name until Burn 0.20.
constexpr auto kDTypes = rust_numbers_and({{DType::float32, "Flex32"}, {DType::boolean, "Bool"}});

constexpr std::string_view kBase32 = "0123456789abcdefghijklmnopqrstuv";
constexpr std::size_t kIdLength = 13;

// Nodes, so that looking one up allocates nothing.
const Node kIdAttribute = "burn_id", kDTypeAttribute = "burn_dtype", kShapeAttribute = "burn_shape";
const Node kRank = kRankKey;

void set_attribute(Tensor& tensor, const Node& key, const Node& value) {
  if (!tensor.attributes.is(Kind::map)) tensor.attributes = Map();
  tensor.attributes.map().set(key, value);
}

std::optional<DType> dtype_spelled(const Node& spelling) {
  if (spelling.is(Kind::text)) return find_dtype(kDTypes, spelling.as_text());
  if (const Node* storage = spelling.find("Bool")) {
    return *storage == Node("U32") ? DType::uint32 : DType::boolean;
  }
  // Values and scales are packed together in a way that changes between versions.
  if (spelling.find("QFloat")) return DType::uint8;
  return std::nullopt;
}

Node usual_spelling(DType dtype) {
  if (dtype == DType::boolean) return Map{{"Bool", "Native"}};
  const std::optional<std::string_view> name = find_name(kDTypes, dtype);
  return name ? Node(*name) : Node();
}

// Null if there is none, or if the tensor has been cast since.
const Node* kept_spelling(const Tensor& tensor) {
  const Node* kept = tensor.attributes.find(kDTypeAttribute);
  return kept && dtype_spelled(*kept) == tensor.dtype ? kept : nullptr;
}

std::uint64_t hash(std::string_view text) { return codec::hash64(bytes_of(text)); }

}  // namespace

bool is_envelope(const Node& node) {
  const auto has_text = [&](const char* key) {
    const Node* value = node.find(key);
    return value && value->is(Kind::text);
  };
  return node.is(Kind::map) &&
         std::ranges::all_of(std::array{"float", "int", "format", "version", "settings"}, has_text);
}

// Burn checks none of these values. The version is the one whose spellings we write.
Node default_envelope() {
  return Map{{"float", "f32"},
             {"int", "i32"},
             {"format", "libckpt"},
             {"version", "0.21.0"},
             {"settings", "FullPrecisionSettings"}};
}

const Node* rank_of_state(const Node& node) {
  const Node* rank = node.find(kRank);
  return rank && rank->is(Kind::integer) ? rank : nullptr;
}

Shape shape_from(const Node& list) {
  Shape shape;
  for (const Node& size : list.items()) shape.push_back(size.as_unsigned());
  return shape;
}

Tensor make_tensor(SourcePtr bytes, const Node& shape, const Node& dtype) {
  const std::optional<DType> known = dtype_spelled(dtype);
  if (!known) {
    fail(ErrorKind::unsupported, "unknown dtype {}; it is damaged, or from a newer Burn",
         repr(dtype));
  }
  Tensor tensor{*known, shape_from(shape), std::move(bytes)};
  const Node usual = usual_spelling(*known);
  if (dtype != usual && repr(dtype) != repr(usual)) set_attribute(tensor, kDTypeAttribute, dtype);
  if (dtype.find("QFloat")) {
    set_attribute(tensor, kShapeAttribute, shape);
    tensor.shape = {tensor.source->size()};
  }
  return tensor;
}

Node dtype_spelling(const Tensor& tensor) {
  const Node* kept = kept_spelling(tensor);
  return kept ? *kept : usual_spelling(tensor.dtype);
}

Shape stored_shape(const Tensor& tensor) {
  const Node* logical = tensor.attributes.find(kShapeAttribute);
  return logical && kept_spelling(tensor) ? shape_from(*logical) : tensor.shape;
}

void require_loadable(const Tensor& tensor) {
  if (!tensor.source) {
    fail(ErrorKind::unsupported, "is a meta tensor, without values; leave it out with --exclude");
  }
  if (usual_spelling(tensor.dtype).is(Kind::null)) {
    fail(ErrorKind::unsupported,
         "Burn has no {}; cast it with --dtype, or leave it out with --exclude",
         name(tensor.dtype));
  }
}

const Node* parameter_id(const Tensor& tensor) {
  const Node* id = tensor.attributes.find(kIdAttribute);
  return id && id->is(Kind::text) ? id : nullptr;
}

void set_parameter_id(Tensor& tensor, const Node& id) { set_attribute(tensor, kIdAttribute, id); }

// The digits cover the number's little-endian bytes, each from its highest bit, and one spare bit.
std::string id_text(std::uint64_t number) {
  std::string text;
  for (std::uint64_t bits = __builtin_bswap64(number); text.size() < kIdLength; bits <<= 5) {
    text += kBase32[bits >> 59];
  }
  return text;
}

std::uint64_t id_number(std::string_view text) {
  if (text.size() > kIdLength || text.find_first_not_of(kBase32) != text.npos) return hash(text);
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    bits |= std::uint64_t{kBase32.find(text[i])} << 59 >> 5 * i;
  }
  return __builtin_bswap64(bits);
}

std::string id_for_name(std::string_view name) { return id_text(hash(name)); }

}  // namespace ckpt::formats::burn
