#include "formats/burn/record_parser.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/burn/nest.h"
#include "formats/burn/record.h"
#include "formats/burn/vocabulary.h"

namespace ckpt::formats::burn {
namespace {

using Type = Token::Type;

// Nodes, so that looking one up allocates nothing.
const Node kBytes = "bytes", kValue = "value", kShape = "shape", kDType = "dtype";
const Node kId = "id", kParam = "param", kFirstVersion = "V1";

bool is_shape(const Node* node) {
  return node && node->is(Kind::list) &&
         (node->items().empty() || node->items().front().is(Kind::integer));
}

bool has_misnamed_bytes(const Map& map) {
  return map.size() == 3 && std::ranges::any_of(map, [](const Map::Entry& entry) {
           return entry.key != kShape && (entry.value.is(Kind::bytes) || entry.value.has_items());
         });
}

// {"id": text, `key`: tensor} becomes the tensor, with the id among its attributes.
std::optional<Node> as_parameter(Map& map, const Node& key) {
  const Node* id = map.find(kId);
  Node* tensor = map.find(key);
  if (map.size() != 2 || !id || !id->is(Kind::text) || !tensor || !tensor->is(Kind::tensor)) {
    return std::nullopt;
  }
  set_parameter_id(tensor->tensor(), *id);
  return *tensor;
}

// {"V1": {"Rank2": state}} becomes the state, with the rank among its entries.
std::optional<Node> as_optimizer_state(Map& map) {
  Node* ranked = map.size() == 1 ? map.find(kFirstVersion) : nullptr;
  if (!ranked || !ranked->is(Kind::map) || ranked->map().size() != 1) return std::nullopt;
  auto& [key, state] = *ranked->map().begin();
  if (!key.is(Kind::text) || !key.as_text().starts_with("Rank") || !state.is(Kind::map)) return {};
  const std::optional<std::uint64_t> rank = decimal(key.as_text().substr(4));
  if (!rank) return std::nullopt;
  state.map().set(kRankKey, *rank);
  return state;
}

// Until Burn 0.6 every node was tagged, and submodules had ids as parameters do.
Node from_state_tree(const Node& node) {
  if (const Node* tensor = node.find("Data")) return tensor->tensor();
  if (const Node* id = node.find("ParamId")) return (*id)["value"];
  Map fields = node["StateNamed"]["values"].map();
  if (fields.empty()) return {};
  for (auto& field : fields) field.value = from_state_tree(field.value);
  if (const auto parameter = as_parameter(fields, "data")) return *parameter;
  const Node* id = fields.find(kId);
  const Node* module = fields.find("data");
  return fields.size() == 2 && id && id->is(Kind::text) && module ? *module : Node(fields);
}

// Appends `number` as an element of `dtype`, or returns false if it is none.
bool append_element(std::string& out, const Node& number, DType dtype) {
  const auto append = [&](auto element) {
    append_value(out, element);
    return true;
  };
  if (dtype == DType::boolean) return number.is(Kind::boolean) && append(number.as_bool());
  if (dtype == DType::float32 || dtype == DType::float64) {
    if (number.is(Kind::boolean) || number.is(Kind::big_integer)) return false;
    // JSON has null for whatever is not finite.
    const double value =
        number.is(Kind::null) ? std::numeric_limits<double>::quiet_NaN() : number.as_real();
    return dtype == DType::float64 ? append(value) : append(static_cast<float>(value));
  }
  if (!number.is(Kind::integer)) return false;
  const std::int64_t value = number.as_integer();
  if (dtype == DType::int64) return append(value);
  if (dtype == DType::int32) {
    return std::in_range<std::int32_t>(value) && append(static_cast<std::int32_t>(value));
  }
  return (std::in_range<std::int16_t>(value) || std::in_range<std::uint16_t>(value)) &&
         append(static_cast<std::uint16_t>(value));
}

}  // namespace

std::optional<Checkpoint> RecordParser::parse() {
  Checkpoint checkpoint;
  std::optional<std::string> annex;
  bool has_item = false;
  for (Token record = open_map(); decoder().more(record);) {
    const Node key = read_key();
    Token value = decoder().next();
    if (key == Node("metadata")) {
      const Node envelope = read(std::move(value));
      if (!is_envelope(envelope)) return std::nullopt;
      if (knows_envelope()) continue;
      hindsight_.envelope = envelope;
      needs_another_pass_ |= has_item;
    } else if (key == Node("item") || key == Node(kUnshownKey)) {
      has_item = true;
      if (!knows_envelope() || envelope_says("settings", kForeignSettings)) {
        skim(std::move(value), 0);
      } else {
        checkpoint.root = read(std::move(value));
      }
    } else if (key == Node("StateNamed")) {
      is_state_tree_ = true;
      checkpoint.root = from_state_tree(Map{{key, read(std::move(value))}});
    } else if (key == Node(kAnnexKey)) {
      annex = read_all_bytes(std::move(value));
    } else {
      read(std::move(value));
    }
  }
  if (!decoder().at_end()) decoder().fail_malformed("more follows the end of the record");
  if (!is_state_tree_ && !knows_envelope()) return std::nullopt;
  if (!is_state_tree_ && !has_item) fail(ErrorKind::corrupt, "the record has no item");
  if (needs_another_pass_) return checkpoint;

  checkpoint.root = Graph().seal(checkpoint.root);
  checkpoint.metadata.set(kBurnKey, hindsight_.envelope);
  if (is_state_tree_) checkpoint.metadata.set(kBurnKey, Map{{"format", "State"}});
  const bool restored = annex && annex_.restore(*annex, checkpoint);
  if (!restored && envelope_says("settings", kForeignSettings)) {
    fail(ErrorKind::corrupt, "its '{}' entry, which holds the tree, is missing", kAnnexKey);
  }
  return checkpoint;
}

Node RecordParser::read_map(Token token) {
  Map map;
  std::optional<Elements> elements;
  while (decoder().more(token)) {
    const Node key = read_key();
    enter(key);
    if (map.find(key)) decoder().fail_malformed("the key is repeated");
    Token value = decoder().next();
    const std::uint64_t position = decoder().input().position();
    const bool is_bytes = key == kBytes && (value.is(Type::binary) || value.is(Type::list));
    const bool is_numbers = key == kValue && value.is(Type::list);
    if ((is_bytes || is_numbers) && !elements && !hindsight_.not_elements.contains(position)) {
      elements = is_bytes ? Elements{.bytes = read_tensor_bytes(std::move(value))}
                          : read_numbers(std::move(value));
      elements->position = position;
      map.set(key, {});
    } else {
      map.set(key, read(std::move(value)));
    }
    leave();
  }
  return interpret(std::move(map), elements);
}

Node RecordParser::interpret(Map map, const std::optional<Elements>& elements) {
  const Node* shape = map.find(kShape);
  const Node* dtype = map.find(kDType);
  const bool has_bytes = elements && !elements->dtype;
  const bool has_dtype = dtype && !dtype->is(Kind::null);
  // With two of its three fields it is a damaged tensor, and must not pass for something else.
  if (has_bytes ? has_dtype || is_shape(shape)
                : has_dtype && is_shape(shape) && has_misnamed_bytes(map)) {
    if (!has_bytes || !elements->bytes || !shape || !dtype) {
      fail(ErrorKind::corrupt, "a tensor's bytes, shape or dtype are missing or malformed");
    }
    return make_tensor(elements->bytes, *shape, *dtype);
  }
  if (elements && map.size() == 2 && is_shape(shape)) {
    if (!elements->bytes) fail(ErrorKind::corrupt, "a tensor's elements are of mixed types");
    return Tensor{*elements->dtype, shape_from(*shape), elements->bytes};
  }
  if (elements) {
    hindsight_.not_elements.insert(elements->position);
    needs_another_pass_ = true;
  }
  if (auto parameter = as_parameter(map, kParam)) return std::move(*parameter);
  if (auto state = as_optimizer_state(map)) return std::move(*state);
  return map;
}

SourcePtr RecordParser::read_tensor_bytes(Token token) {
  Cursor& input = decoder().input();
  if (token.is(Type::binary) && !input.gzipped()) return input.cut(token.size);
  const std::uint64_t start = spool_.size();
  const bool whole = read_bytes(std::move(token), [&](Bytes bytes) { spool_.append(bytes); });
  return whole ? spool_.since(start) : nullptr;
}

// Until Burn 0.13 a tensor had no dtype, so its first element and the envelope decide. Half
// precision stored floats as their bit patterns, which only a negative number tells from integers.
RecordParser::Elements RecordParser::read_numbers(Token list) {
  const bool is_half = envelope_says("settings", "HalfPrecisionSettings");
  DType dtype = envelope_says("float", "f64") ? DType::float64 : DType::float32;
  const std::uint64_t start = spool_.size();
  std::string element;
  while (decoder().more(list)) {
    Token item = decoder().next();
    const Node& number = item.scalar;
    if (element.empty() && number.is(Kind::boolean)) dtype = DType::boolean;
    if (element.empty() && number.is(Kind::integer) && !is_state_tree_) {
      dtype = envelope_says("int", "i64") ? DType::int64 : DType::int32;
      if (is_half) dtype = DType::float16;
    }
    element.clear();
    if (!item.is(Type::scalar) || !append_element(element, number, dtype)) {
      skip_rest(list, std::move(item));
      return {.dtype = dtype};
    }
    if (dtype == DType::float16 && number.as_integer() < 0) dtype = DType::int16;
    spool_.append(bytes_of(element));
  }
  return {.bytes = spool_.since(start), .dtype = dtype};
}

// Finds the names and the tensors' bytes for the annex, and builds nothing.
void RecordParser::skim(Token token, std::size_t depth) {
  require_depth(depth);
  if (token.is(Type::binary)) decoder().input().copy(token.size, [](Bytes) {});
  if (!token.is(Type::list) && !token.is(Type::map)) return;
  while (decoder().more(token)) {
    bool is_bytes = false;
    if (token.is(Type::map)) {
      const std::string_view key = decoder().next_key().text;
      annex_.note_name(key);
      is_bytes = key == "bytes";
    }
    Token value = decoder().next();
    if (is_bytes && (value.is(Type::binary) || value.is(Type::list))) {
      SourcePtr bytes = read_tensor_bytes(std::move(value));
      if (!bytes && knows_envelope()) decoder().fail_malformed("expected bytes");
      annex_.note_bytes(std::move(bytes));
    } else {
      skim(std::move(value), depth + 1);
    }
  }
}

bool RecordParser::envelope_says(const char* key, std::string_view value) const {
  return knows_envelope() && hindsight_.envelope[key].as_text() == value;
}

}  // namespace ckpt::formats::burn
