#include <cbor.h>

#include <array>
#include <optional>

#include "formats/burn/syntax.h"

namespace ckpt::formats::burn {
namespace {

using Type = Token::Type;

// libcbor calls one of these for each value, with the place for its token.
void found(void* place, Token token) {
  *static_cast<std::optional<Token>*>(place) = std::move(token);
}

template <class Value>
void on_scalar(void* place, Value value) {
  found(place, {.scalar = value});
}

template <class Magnitude>
void on_negative(void* place, Magnitude value) {
  if (std::in_range<std::int64_t>(value)) on_scalar(place, -1 - static_cast<std::int64_t>(value));
}

template <Type type, class Size>
void on_container(void* place, Size size) {
  found(place, {.type = type, .size = size});
}

template <Type type, class Size>
void on_string(void* place, cbor_data data, Size size) {
  found(place, {.type = type, .text = {reinterpret_cast<const char*>(data), size}, .size = size});
}

cbor_callbacks make_callbacks() {
  cbor_callbacks callbacks = cbor_empty_callbacks;
  callbacks.null = [](void* place) { found(place, {}); };
  callbacks.boolean = on_scalar;
  callbacks.uint8 = on_scalar;
  callbacks.uint16 = on_scalar;
  callbacks.uint32 = on_scalar;
  callbacks.uint64 = on_scalar;
  callbacks.float2 = callbacks.float4 = on_scalar;
  callbacks.float8 = on_scalar;
  callbacks.negint8 = on_negative;
  callbacks.negint16 = on_negative;
  callbacks.negint32 = on_negative;
  callbacks.negint64 = on_negative;
  callbacks.string = on_string<Type::text>;
  callbacks.byte_string = on_string<Type::binary>;
  callbacks.array_start = on_container<Type::list>;
  callbacks.map_start = on_container<Type::map>;
  return callbacks;
}

class CborDecoder final : public Decoder {
 public:
  using Decoder::Decoder;

  Token next() override {
    for (std::size_t wanted = 1;;) {
      const std::string_view ahead = input().peek(wanted);
      if (ahead.size() < wanted) input().fail_at_end();
      std::optional<Token> token;
      const cbor_decoder_result result = cbor_stream_decode(
          reinterpret_cast<cbor_data>(ahead.data()), ahead.size(), &callbacks_, &token);
      if (result.status == CBOR_DECODER_NEDATA) {
        wanted = std::max(result.required, ahead.size() + 1);
        continue;
      }
      if (!token) fail_malformed("a CBOR type that Burn never writes");
      input().advance(result.read - (token->is(Type::binary) ? token->size : 0));
      return std::move(*token);
    }
  }

 private:
  cbor_callbacks callbacks_ = make_callbacks();
};

class CborEncoder final : public Encoder {
 public:
  void scalar(const Node& node) override {
    if (node.is(Kind::null)) {
      put(cbor_encode_null);
    } else if (node.is(Kind::boolean)) {
      put(cbor_encode_bool, node.as_bool());
    } else if (node.is(Kind::real)) {
      put(cbor_encode_double, node.as_real());
    } else if (node.is(Kind::integer) && node.as_integer() < 0) {
      put(cbor_encode_negint, -1 - node.as_integer());
    } else {
      put(cbor_encode_uint, node.as_unsigned());
    }
  }

  void text(std::string_view text) override {
    put(cbor_encode_string_start, text.size());
    out() += text;
  }

  // Only small values are stored inside a Burnpack's header, so it has no gaps.
  void binary(SourcePtr bytes) override {
    put(cbor_encode_bytestring_start, bytes->size());
    out() += bytes->read_all();
  }

  void list(std::size_t size) override { put(cbor_encode_array_start, size); }
  void map(std::size_t size) override { put(cbor_encode_map_start, size); }

 private:
  void put(auto encode, auto... value) {
    std::array<unsigned char, 9> head{};
    const std::size_t size = encode(value..., head.data(), head.size());
    out().append(reinterpret_cast<const char*>(head.data()), size);
  }
};

}  // namespace

std::unique_ptr<Decoder> cbor_decoder(Cursor& input) {
  return std::make_unique<CborDecoder>(input);
}

std::unique_ptr<Encoder> cbor_encoder() { return std::make_unique<CborEncoder>(); }

}  // namespace ckpt::formats::burn
