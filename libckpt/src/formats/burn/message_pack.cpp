#include <msgpack.h>

#include <bit>

#include "formats/burn/syntax.h"

namespace ckpt::formats::burn {
namespace {

using Type = Token::Type;

class MessagePackDecoder final : public Decoder {
 public:
  using Decoder::Decoder;

  Token next() override {
    const auto tag = static_cast<std::uint8_t>(number(1));
    if (tag < 0x80 || tag >= 0xe0) return {.scalar = static_cast<std::int8_t>(tag)};
    if (tag < 0x90) return {.type = Type::map, .size = tag & 0x0fU};
    if (tag < 0xa0) return {.type = Type::list, .size = tag & 0x0fU};
    if (tag < 0xc0) return text(tag & 0x1fU);
    // clang-format off
    switch (tag) {
      case 0xc0: return {};
      case 0xc2: case 0xc3: return {.scalar = tag == 0xc3};
      case 0xc4: case 0xc5: case 0xc6: return {.type = Type::binary, .size = number(1 << (tag - 0xc4))};
      case 0xca: return {.scalar = double{std::bit_cast<float>(static_cast<std::uint32_t>(number(4)))}};
      case 0xcb: return {.scalar = std::bit_cast<double>(number(8))};
      case 0xcc: case 0xcd: case 0xce: case 0xcf: return {.scalar = number(1 << (tag - 0xcc))};
      case 0xd0: case 0xd1: case 0xd2: case 0xd3: return {.scalar = signed_number(1 << (tag - 0xd0))};
      case 0xd9: case 0xda: case 0xdb: return text(number(1 << (tag - 0xd9)));
      case 0xdc: case 0xdd: return {.type = Type::list, .size = number(2 << (tag - 0xdc))};
      case 0xde: case 0xdf: return {.type = Type::map, .size = number(2 << (tag - 0xde))};
      default: fail_malformed("a MessagePack type that Burn never writes");
    }
    // clang-format on
  }

 private:
  std::uint64_t number(std::size_t width) {
    std::uint64_t value = 0;
    for (const char byte : input().take(width)) {
      value = value << 8 | static_cast<std::uint8_t>(byte);
    }
    return value;
  }

  std::int64_t signed_number(std::size_t width) {
    const std::size_t spare_bits = 64 - 8 * width;
    return static_cast<std::int64_t>(number(width) << spare_bits) >> spare_bits;
  }

  Token text(std::size_t size) { return {.type = Type::text, .text = input().take(size)}; }
};

class MessagePackEncoder final : public Encoder {
 public:
  MessagePackEncoder() {
    msgpack_packer_init(&packer_, &out(), [](void* text, const char* data, std::size_t size) {
      static_cast<std::string*>(text)->append(data, size);
      return 0;
    });
  }

  void scalar(const Node& node) override {
    switch (node.kind()) {
      case Kind::null: msgpack_pack_nil(&packer_); break;
      case Kind::boolean:
        (node.as_bool() ? msgpack_pack_true : msgpack_pack_false)(&packer_);
        break;
      case Kind::real: msgpack_pack_double(&packer_, node.as_real()); break;
      case Kind::integer: msgpack_pack_int64(&packer_, node.as_integer()); break;
      default: msgpack_pack_uint64(&packer_, node.as_unsigned());
    }
  }

  void text(std::string_view text) override {
    msgpack_pack_str(&packer_, text.size());
    out() += text;
  }

  void binary(SourcePtr bytes) override {
    if (bytes->size() >> 32 != 0) {
      throw Error(ErrorKind::unsupported,
                  "has " + std::to_string(bytes->size()) +
                      " bytes, and MessagePack holds less than 4 GiB in one tensor; use --to bpk "
                      "or --to ckz, narrow it with --dtype, or leave it out with --exclude");
    }
    msgpack_pack_bin(&packer_, bytes->size());
    leave_gap(std::move(bytes));
  }

  void list(std::size_t size) override { msgpack_pack_array(&packer_, size); }
  void map(std::size_t size) override { msgpack_pack_map(&packer_, size); }

 private:
  msgpack_packer packer_{};
};

}  // namespace

std::unique_ptr<Decoder> message_pack_decoder(Cursor& input) {
  return std::make_unique<MessagePackDecoder>(input);
}

std::unique_ptr<Encoder> message_pack_encoder() { return std::make_unique<MessagePackEncoder>(); }

}  // namespace ckpt::formats::burn
