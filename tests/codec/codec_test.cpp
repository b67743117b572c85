#include <hwy/targets.h>

#include <bit>
#include <random>

#include "codec/hash.h"
#include "codec/prediction.h"
#include "support/support.h"

namespace ckpt::codec {
namespace {

using Content = Layout::Content;

struct Case {
  std::string name;
  DType dtype;
  std::string bytes;
};

template <class T, class Make>
std::string generate(std::size_t count, const Make& make) {
  std::string bytes;
  for (std::size_t i = 0; i < count; ++i) append_value(bytes, static_cast<T>(make(i)));
  return bytes;
}

// One block of each kind that the encoder treats differently, `count` elements long.
std::vector<Case> cases(std::size_t count) {
  const std::vector<float> weights = test::random_floats(count, count);
  const auto bits = [&](std::size_t i) { return std::bit_cast<std::uint32_t>(weights[i]); };
  const auto half = [&](std::size_t i) {
    return (bits(i) >> 16 & 0x8000) | ((((bits(i) & 0x7fffffff) >> 13) - (112 << 10)) & 0x7fff);
  };
  using U8 = std::uint8_t;
  using U16 = std::uint16_t;
  using U32 = std::uint32_t;
  return {
      {"weights", DType::float32, generate<U32>(count, bits)},
      {"bfloat16", DType::bfloat16, generate<U16>(count, [&](auto i) { return bits(i) >> 16; })},
      {"float16", DType::float16, generate<U16>(count, half)},
      {"float8", DType::float8_e5m2, generate<U8>(count, [&](auto i) { return half(i) >> 8; })},
      {"float64", DType::float64,
       generate<double>(count / 2, [&](auto i) { return weights[i] / 3.0; })},
      {"positive", DType::float32, generate<U32>(count, [&](auto i) { return bits(i) << 1 >> 1; })},
      {"from bfloat16", DType::float32,
       generate<U32>(count, [&](auto i) { return bits(i) >> 16 << 16; })},
      {"from float16", DType::float32,
       generate<U32>(count, [&](auto i) { return bits(i) >> 13 << 13; })},
      {"zeros", DType::float32, std::string(4 * count, '\0')},
      {"sparse", DType::float32,
       generate<U32>(count, [&](auto i) { return bits(i) % 50 == 0 ? bits(i) : 0; })},
      {"zero rows", DType::float32,
       generate<U32>(count, [&](auto i) { return i / 768 % 2 * bits(i); })},
      {"ones", DType::float32,
       generate<float>(count, [&](auto i) { return i == 7 ? -3 : 1 + weights[i] * weights[i]; })},
      {"positions", DType::int64, generate<std::int64_t>(count / 2, [](auto i) { return i; })},
      {"int8", DType::int8, generate<std::int8_t>(count, [&](auto i) { return weights[i] * 500; })},
      {"mask", DType::boolean, generate<U8>(count, [&](auto i) { return bits(i) & 1; })},
      {"noise", DType::float32, test::random_bytes(4 * count, count)},
  };
}

std::string encoded(std::string_view block, Layout layout) {
  Buffer out;
  encode_block(bytes_of(block), layout, out);
  return std::string(text_of(out.bytes()));
}

std::string decoded(std::string coded, std::size_t size) {
  const std::size_t length = coded.size();
  coded.resize(length + kSlack);
  std::string block(size, '\0');
  const Buffer echo(size);
  decode_block(bytes_of(coded).first(length), mutable_bytes_of(block), echo.bytes());
  EXPECT_TRUE(text_of(echo.bytes()) == block);
  return block;
}

void on_every_target(const std::function<void()>& run) {
  for (const std::int64_t target : runnable_targets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    run();
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Codec, EveryTargetGivesTheSameBytesAndGetsTheBlockBack) {
  for (const std::size_t count : {2, 33, 64, 129, 1000, 1027, 5003, 32768}) {
    for (const Case& each : cases(count)) {
      SCOPED_TRACE(each.name + " " + std::to_string(count));
      const std::string expected = encoded(each.bytes, layout_of(each.dtype));
      const Hash hash = hash128(bytes_of(each.bytes));
      EXPECT_LE(expected.size(), each.bytes.size() + 1);
      on_every_target([&] {
        EXPECT_TRUE(encoded(each.bytes, layout_of(each.dtype)) == expected);
        EXPECT_TRUE(decoded(expected, each.bytes.size()) == each.bytes);
        EXPECT_EQ(hash128(bytes_of(each.bytes)), hash);
      });
    }
  }
}

TEST(Codec, AnyBytesSurviveUnderAnyLayout) {
  for (const Case& each : cases(4096)) {
    for (const unsigned width : {1, 2, 4, 8}) {
      for (const Content content : {Content::floats, Content::integers, Content::residuals}) {
        EXPECT_TRUE(decoded(encoded(each.bytes, {width, content}), each.bytes.size()) == each.bytes)
            << each.name << " " << width;
      }
    }
  }
}

TEST(Codec, EverySixteenBitPatternSurvivesAmongWeights) {
  const std::string weights = cases(32768)[1].bytes;
  for (std::uint32_t first = 0; first < 65536; first += 4096) {
    const std::string block =
        weights + generate<std::uint16_t>(4096, [&](auto i) { return first + i; });
    const std::string coded = encoded(block, layout_of(DType::bfloat16));
    EXPECT_LT(coded.size(), block.size());
    EXPECT_TRUE(decoded(coded, block.size()) == block);
  }
}

TEST(Codec, ComesCloseToTheEntropy) {
  const std::map<std::string, double> largest{
      {"weights", 0.835},       {"bfloat16", 0.67},     {"float16", 0.86},   {"float8", 0.72},
      {"float64", 0.93},        {"positive", 0.805},    {"zeros", 0.001},    {"sparse", 0.03},
      {"from bfloat16", 0.335}, {"from float16", 0.44}, {"zero rows", 0.42}, {"positions", 0.02},
      {"int8", 0.73},           {"mask", 0.14},         {"ones", 0.46},      {"noise", 1.001}};
  for (const Case& each : cases(32768)) {
    const double size = encoded(each.bytes, layout_of(each.dtype)).size();
    EXPECT_LE(size / each.bytes.size(), largest.at(each.name)) << each.name;
  }
}

TEST(Codec, DamagedDataIsRefusedOrDecodesWithinBounds) {
  std::mt19937 random(1);
  int refused = 0;
  for (const Case& each : cases(3000)) {
    const std::string coded = encoded(each.bytes, layout_of(each.dtype));
    for (int trial = 0; trial < 200; ++trial) {
      std::string damaged = coded;
      damaged[random() % std::min<std::size_t>(coded.size(), trial % 2 == 0 ? 24 : 1 << 20)] =
          random();
      refused +=
          test::fails_with(ErrorKind::corrupt, "", [&] { decoded(damaged, each.bytes.size()); })
              ? 1
              : 0;
    }
    EXPECT_TRUE(test::fails_with(ErrorKind::corrupt, "", [&] {
      decoded(coded.substr(0, coded.size() - 1), each.bytes.size());
    }));
  }
  EXPECT_GT(refused, 100);
}

TEST(Codec, PredictionIsLosslessAndTheSameOnEveryTarget) {
  const std::vector<Case> all = cases(5003);
  const auto check = [](const Case& block, Predictor offered, const std::string& reference) {
    SCOPED_TRACE(block.name);
    std::optional<std::string> expected;
    on_every_target([&] {
      Buffer out;
      const Layout layout = layout_of(block.dtype);
      ASSERT_EQ(encode_predicted(bytes_of(block.bytes), layout, offered, bytes_of(reference), out),
                offered);
      const std::string coded(text_of(out.bytes()));
      EXPECT_TRUE(coded == expected.value_or(coded));
      expected = coded;
      out.extend(kSlack);
      std::string back(block.bytes.size(), '\0');
      decode_predicted(out.bytes().first(coded.size()), layout.width, offered, bytes_of(reference),
                       mutable_bytes_of(back));
      EXPECT_TRUE(back == block.bytes);
    });
  };
  check(all[0], Predictor::from_bfloat16, all[1].bytes);
  check(all[0], Predictor::from_float16, all[2].bytes);
  check(all[0], Predictor::copy, all[0].bytes);
  for (const Case& each : std::span(all).first(5)) {
    std::string nearby = each.bytes;
    const unsigned width = layout_of(each.dtype).width;
    for (std::size_t i = 0; i < nearby.size(); i += 3 * width) nearby[i] ^= 1;
    nearby.back() ^= '\x80';
    check(each, Predictor::difference, nearby);
  }
}

TEST(Codec, AnUnrelatedReferenceIsNotUsed) {
  const std::string block = cases(4096)[0].bytes;
  const std::string other = cases(4097)[0].bytes.substr(4);
  Buffer out;
  EXPECT_EQ(encode_predicted(bytes_of(block), layout_of(DType::float32), Predictor::difference,
                             bytes_of(other), out),
            Predictor::none);
}

TEST(Finiteness, FindsOneBadValueAnywhere) {
  struct Special {
    DType dtype;
    std::uint64_t bits;
    Finiteness expected;
  };
  using enum Finiteness;
  const std::vector<Special> specials{{DType::float32, 0xff800000, has_infinity},
                                      {DType::float32, 0x7f800001, has_nan},
                                      {DType::float32, 0x7f7fffff, finite},
                                      {DType::bfloat16, 0x7f80, has_infinity},
                                      {DType::float16, 0xfe00, has_nan},
                                      {DType::float16, 0x7bff, finite},
                                      {DType::float64, 0xfff0000000000000, has_infinity},
                                      {DType::float8_e4m3fn, 0xff, has_nan},
                                      {DType::float8_e4m3fn, 0x7e, finite},
                                      {DType::float8_e5m2, 0x7c, has_infinity},
                                      {DType::float8_e5m2fnuz, 0x80, has_nan},
                                      {DType::float8_e5m2fnuz, 0xff, finite},
                                      {DType::float8_e8m0fnu, 0xff, has_nan},
                                      {DType::int32, 0x7fc00000, finite}};
  on_every_target([&] {
    for (const auto& [dtype, bits, expected] : specials) {
      const std::size_t width = info(dtype).bits / 8;
      for (const std::size_t position : {0, 255, 300}) {
        std::string bytes(301 * width, '\0');
        std::memcpy(&bytes[position * width], &bits, width);
        EXPECT_EQ(finiteness(dtype, bytes_of(bytes)), expected) << name(dtype) << " " << bits;
      }
    }
  });
}

}  // namespace
}  // namespace ckpt::codec
