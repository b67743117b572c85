// The little of msgpack-c that the container needs, with errors as exceptions.
#pragma once

#include <msgpack.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ckpt::container {

class Packer {
 public:
  Packer();
  Packer(const Packer&) = delete;
  Packer& operator=(const Packer&) = delete;
  ~Packer() = default;

  Packer& nil();
  Packer& boolean(bool value);
  Packer& integer(std::int64_t value);
  Packer& count(std::uint64_t value);
  Packer& real(double value);
  Packer& text(std::string_view value);
  Packer& binary(std::string_view value);
  Packer& extension(std::int8_t type, std::string_view value);
  // The next `size` values, or pairs of values, are its contents.
  Packer& array(std::size_t size);
  Packer& map(std::size_t size);
  // Values that are packed already.
  Packer& packed(std::string_view values);

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
  std::uint64_t value_count_ = 0;
  msgpack_packer packer_{};
};

using Value = msgpack_object;

// One whole value. Its strings point into `bytes`.
class Unpacked {
 public:
  explicit Unpacked(std::string_view bytes);
  Unpacked(const Unpacked&) = delete;
  Unpacked& operator=(const Unpacked&) = delete;
  ~Unpacked();

  const Value& value() const { return result_.data; }

 private:
  msgpack_unpacked result_{};
};

// Each throws `corrupt` for a value of another type.
std::span<const Value> array_of(const Value& value, std::size_t least_size = 0);
std::uint64_t count_of(const Value& value);
std::string_view text_of(const Value& value);
std::string_view binary_of(const Value& value);
// The value under a text key of a map; find_field() gives null if there is none.
const Value* find_field(const Value& map, std::string_view key);
const Value& field(const Value& map, std::string_view key);

}  // namespace ckpt::container
