#include "container/message_pack.h"

#include "core/fail.h"
#include "core/limits.h"

namespace ckpt::container {
namespace {

std::size_t checked_length(std::size_t size) {
  if (size > limits::kStructureBytes) {
    fail(ErrorKind::limit, "a value of {} bytes is past the limit of {}; store it as a tensor",
         size, limits::kStructureBytes);
  }
  return size;
}

void require_value_count(std::uint64_t count) {
  if (count > limits::kNodes) {
    fail(ErrorKind::limit, "its structure has more than {} values", limits::kNodes);
  }
}

[[noreturn]] void fail_malformed() {
  fail(ErrorKind::corrupt, "malformed structure: not one MessagePack value");
}

// msgpack-c allocates for the length that an array or map states, so those are checked first.
void survey(std::string_view bytes) {
  const auto take = [&](std::uint64_t count) {
    if (count > bytes.size()) fail_malformed();
    bytes.remove_prefix(count);
    return std::string_view(bytes.data() - count, count);
  };
  const auto number = [&](std::size_t width) {
    std::uint64_t value = 0;
    for (const unsigned char byte : take(width)) value = value << 8 | byte;
    return value;
  };
  std::uint64_t announced = 0;
  for (std::uint64_t seen = 0; seen <= announced; ++seen) {
    const std::uint64_t tag = number(1);
    if (tag < 0x80 || tag >= 0xe0) continue;
    // clang-format off
    if (tag < 0x90) announced += 2 * (tag & 0x0f);
    else if (tag < 0xa0) announced += tag & 0x0f;
    else if (tag < 0xc0) take(tag & 0x1f);
    else if (tag < 0xc4) continue;                                  // nil, false, true
    else if (tag < 0xc7) take(number(1 << (tag - 0xc4)));           // bin
    else if (tag < 0xca) take(1 + number(1 << (tag - 0xc7)));       // ext
    else if (tag < 0xd4) take(1 << (tag & 3));                      // float, int
    else if (tag < 0xd9) take(1 + (1 << (tag - 0xd4)));             // fixext
    else if (tag < 0xdc) take(number(1 << (tag - 0xd9)));           // str
    else if (tag < 0xde) announced += number(2 << (tag - 0xdc));    // array
    else announced += 2 * number(2 << (tag - 0xde));                // map
    // clang-format on
    if (announced - seen > bytes.size()) fail_malformed();
    require_value_count(announced);
  }
}

void require_type(const Value& value, msgpack_object_type type, std::string_view expected) {
  if (value.type != type) fail(ErrorKind::corrupt, "malformed structure: expected {}", expected);
}

}  // namespace

Packer::Packer() {
  msgpack_packer_init(&packer_, &bytes_, [](void* bytes, const char* data, std::size_t size) {
    static_cast<std::string*>(bytes)->append(data, size);
    return 0;
  });
}

Packer& Packer::nil() {
  msgpack_pack_nil(&packer_);
  return *this;
}

Packer& Packer::boolean(bool value) {
  (value ? msgpack_pack_true : msgpack_pack_false)(&packer_);
  return *this;
}

Packer& Packer::integer(std::int64_t value) {
  msgpack_pack_int64(&packer_, value);
  return *this;
}

Packer& Packer::count(std::uint64_t value) {
  msgpack_pack_uint64(&packer_, value);
  return *this;
}

Packer& Packer::real(double value) {
  msgpack_pack_double(&packer_, value);
  return *this;
}

Packer& Packer::text(std::string_view value) {
  msgpack_pack_str(&packer_, checked_length(value.size()));
  return packed(value);
}

Packer& Packer::binary(std::string_view value) {
  msgpack_pack_bin(&packer_, checked_length(value.size()));
  return packed(value);
}

Packer& Packer::extension(std::int8_t type, std::string_view value) {
  msgpack_pack_ext(&packer_, checked_length(value.size()), type);
  return packed(value);
}

Packer& Packer::array(std::size_t size) {
  require_value_count(value_count_ += size);
  msgpack_pack_array(&packer_, size);
  return *this;
}

Packer& Packer::map(std::size_t size) {
  require_value_count(value_count_ += 2 * size);
  msgpack_pack_map(&packer_, size);
  return *this;
}

Packer& Packer::packed(std::string_view values) {
  bytes_ += values;
  return *this;
}

Unpacked::Unpacked(std::string_view bytes) {
  survey(bytes);
  std::size_t end = 0;
  if (msgpack_unpack_next(&result_, bytes.data(), bytes.size(), &end) != MSGPACK_UNPACK_SUCCESS ||
      end != bytes.size()) {
    msgpack_unpacked_destroy(&result_);
    fail_malformed();
  }
}

Unpacked::~Unpacked() { msgpack_unpacked_destroy(&result_); }

std::span<const Value> array_of(const Value& value, std::size_t least_size) {
  require_type(value, MSGPACK_OBJECT_ARRAY, "an array");
  if (value.via.array.size < least_size) {
    fail(ErrorKind::corrupt, "malformed structure: an array is too short");
  }
  return {value.via.array.ptr, value.via.array.size};
}

std::uint64_t count_of(const Value& value) {
  require_type(value, MSGPACK_OBJECT_POSITIVE_INTEGER, "a count");
  return value.via.u64;
}

std::string_view text_of(const Value& value) {
  require_type(value, MSGPACK_OBJECT_STR, "text");
  return {value.via.str.ptr, value.via.str.size};
}

std::string_view binary_of(const Value& value) {
  require_type(value, MSGPACK_OBJECT_BIN, "bytes");
  return {value.via.bin.ptr, value.via.bin.size};
}

const Value* find_field(const Value& map, std::string_view key) {
  require_type(map, MSGPACK_OBJECT_MAP, "a map");
  for (const msgpack_object_kv& entry : std::span(map.via.map.ptr, map.via.map.size)) {
    if (text_of(entry.key) == key) return &entry.val;
  }
  return nullptr;
}

const Value& field(const Value& map, std::string_view key) {
  const Value* found = find_field(map, key);
  if (!found) fail(ErrorKind::corrupt, "malformed structure: '{}' is missing", key);
  return *found;
}

}  // namespace ckpt::container
