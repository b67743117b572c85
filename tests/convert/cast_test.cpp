// What the command line does not reach. test_convert_edits.py compares the rounding with PyTorch's.
#include <ckpt/cast.h>
#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <cmath>
#include <limits>

#include "core/bytes.h"
#include "support/support.h"

namespace ckpt::test {
namespace {

using ::testing::ElementsAre;

std::vector<double> values_of(DType dtype, std::string_view bytes) {
  std::vector<double> values(value_count(dtype, bytes.size()));
  widen(dtype, bytes_of(bytes), values);
  return values;
}

template <class T>
Tensor tensor_of(DType dtype, const std::vector<T>& values) {
  std::string bytes(text_of(std::as_bytes(std::span(values))));
  return {dtype, {bytes.size() * 8 / info(dtype).bits}, own(bytes)};
}

std::vector<double> after_cast(const Tensor& tensor, DType to) {
  return values_of(to, cast(tensor, to, "w").source->read_all());
}

TEST(Widen, DecodesPackedValuesFromTheLowestBits) {
  EXPECT_THAT(values_of(DType::float4_e2m1fn_x2, "\x71\xf2"), ElementsAre(0.5, 6, 1, -6));
  // The codes 1, 31, 8 and 63.
  EXPECT_THAT(values_of(DType::float6_e2m3, "\xc1\x87\xfc"), ElementsAre(0.125, 7.5, 1, -7.5));
  EXPECT_THAT(values_of(DType::float6_e3m2, "\xc1\x87\xfc"), ElementsAre(0.0625, 28, 0.5, -28));
  EXPECT_THAT(values_of(DType::quint2x4, "\xe4"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(values_of(DType::float8_e8m0fnu, {"\0\x7f\xfe\xff", 4}),
              ElementsAre(0x1p-127, 1, 0x1p127, ::testing::IsNan()));
}

TEST(Cast, EveryTargetGivesTheSameBytes) {
  const std::string noise = random_bytes(3 * 16 * 257, 1);
  const Tensor weights = float_tensor(random_floats(3001, 2)).tensor();
  std::vector<std::string> results;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::string& result = results.emplace_back();
    for (const DTypeInfo& row : all_dtypes()) {
      for (const double value : values_of(row.dtype, noise)) append_value(result, value);
      if (row.type_class == DTypeClass::real && can_cast(weights.dtype, row.dtype)) {
        result += cast(weights, row.dtype).source->read_all();
      }
    }
    EXPECT_TRUE(result == results.front()) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Cast, AnyRangeCanBeRead) {
  const Tensor narrow = float_tensor(random_floats(40'000, 3)).tensor();
  const SourcePtr wide = cast(narrow, DType::float64).source;
  const std::string whole = wide->read_all();
  for (const auto& [offset, size] : {std::pair(1, 3), {5, 8}, {8, 7}, {3, 300'001}}) {
    EXPECT_TRUE(slice(wide, offset, size)->read_all() == whole.substr(offset, size)) << offset;
  }
}

TEST(Cast, IntegersMustFit) {
  const Tensor counts = tensor_of<std::int64_t>(DType::int64, {-128, 0, 127});
  EXPECT_THAT(after_cast(counts, DType::int8), ElementsAre(-128, 0, 127));
  EXPECT_THAT(after_cast(counts, DType::boolean), ElementsAre(1, 0, 1));
  EXPECT_THAT(after_cast(counts, DType::bfloat16), ElementsAre(-128, 0, 127));
  EXPECT_TRUE(fails_with(ErrorKind::mismatch, "w: the value -128 overflows uint64",
                         [&] { after_cast(counts, DType::uint64); }));

  EXPECT_THAT(after_cast(tensor_of<float>(DType::float32, {-1.9F, 2.9F}), DType::int32),
              ElementsAre(-1, 2));
  for (const double value : {0x1p63, std::numeric_limits<double>::quiet_NaN()}) {
    EXPECT_TRUE(fails_with(ErrorKind::mismatch, "overflows int64", [&] {
      after_cast(tensor_of<double>(DType::float64, {value}), DType::int64);
    }));
  }
}

TEST(Cast, IsExactJustWhenEveryValueSurvives) {
  for (const DTypeInfo& from : all_dtypes()) {
    if (from.bits > 16) continue;
    std::string codes;
    for (unsigned code = 0; code < (from.dtype == DType::boolean ? 2 : 1U << from.bits); ++code) {
      codes.append(reinterpret_cast<const char*>(&code), from.bits / 8);
    }
    for (const DTypeInfo& to : all_dtypes()) {
      if (from.dtype == to.dtype || !can_cast(from.dtype, to.dtype)) continue;
      const auto same = [](double left, double right) {
        return std::isnan(left) ? std::isnan(right) : Node(left) == Node(right);
      };
      bool survives = false;
      try {
        const Tensor all{from.dtype, {codes.size() * 8 / from.bits}, own(codes)};
        survives =
            std::ranges::equal(values_of(from.dtype, codes), after_cast(all, to.dtype), same);
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::mismatch);
      }
      EXPECT_EQ(casts_exactly(from.dtype, to.dtype), survives) << from.name << " to " << to.name;
    }
  }
  EXPECT_TRUE(casts_exactly(DType::int32, DType::float64));
  EXPECT_FALSE(casts_exactly(DType::int64, DType::float64));
}

}  // namespace
}  // namespace ckpt::test
