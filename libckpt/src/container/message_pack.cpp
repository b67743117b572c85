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
  msgpack_pack_array(&packer_, checked_length(size));
  return *this;
}

Packer& Packer::map(std::size_t size) {
  msgpack_pack_map(&packer_, checked_length(size));
  return *this;
}

Packer& Packer::packed(std::string_view values) {
  bytes_ += values;
  return *this;
}

Unpacked::Unpacked(std::string_view bytes) {
  std::size_t end = 0;
  if (msgpack_unpack_next(&result_, bytes.data(), bytes.size(), &end) != MSGPACK_UNPACK_SUCCESS ||
      end != bytes.size()) {
    msgpack_unpacked_destroy(&result_);
    fail(ErrorKind::corrupt, "malformed structure: not one MessagePack value");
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
