#include <ckpt/diff.h>
#include <ckpt/statistics.h>
#include <hwy/targets.h>

#include "support/support.h"

namespace ckpt::test {
namespace {

TEST(ExamineKernels, EveryTargetGivesTheSameFigures) {
  std::vector<float> values = random_floats(10'007, 1);
  values[5000] = std::numeric_limits<float>::quiet_NaN();
  values[6000] = 0;
  const Node a = float_tensor(values), b = float_tensor(random_floats(values.size(), 2));
  const auto measure = [&] {
    return std::pair(*statistics(tensors(a))[0], *diff(a, b, {.rtol = 0.5}).pairs[0].distance);
  };
  const auto [expected, expected_distance] = measure();
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    const auto [actual, distance] = measure();
    EXPECT_EQ(std::tie(actual.min, actual.max, actual.zeros, actual.nan, actual.histogram.counts),
              std::tie(expected.min, expected.max, expected.zeros, expected.nan,
                       expected.histogram.counts));
    EXPECT_NEAR(actual.mean, expected.mean, 1e-12);
    EXPECT_NEAR(actual.deviation(), expected.deviation(), 1e-12);
    EXPECT_EQ(distance.changed, expected_distance.changed);
    EXPECT_EQ(distance.beyond_tolerance, expected_distance.beyond_tolerance);
    EXPECT_EQ(distance.max_abs, expected_distance.max_abs);
    EXPECT_EQ(distance.max_ulps, expected_distance.max_ulps);
    EXPECT_NEAR(distance.relative_l2, expected_distance.relative_l2, 1e-12);
    EXPECT_NEAR(distance.cosine, expected_distance.cosine, 1e-12);
  }
  hwy::SetSupportedTargetsForTest(0);
}

// PyTorch cannot make these, and their values straddle bytes.
TEST(ExamineKernels, PackedValuesAreReadAcrossPieces) {
  constexpr std::uint64_t kCount = 300'004;
  for (const auto& [dtype, smallest] :
       {std::pair(DType::float4_e2m1fn, 0.5), std::pair(DType::float6_e2m3, 0.125)}) {
    std::string bytes(kCount * info(dtype).bits / 8, '\0');
    const Node zeros = Tensor{dtype, {kCount}, own(bytes)};
    bytes[(kCount - 4) * info(dtype).bits / 8] = 1;
    const Node one = Tensor{dtype, {kCount}, own(bytes)};

    const Statistics measured = *statistics(tensors(one))[0];
    EXPECT_EQ(measured.zeros, kCount - 1);
    EXPECT_EQ(measured.max, smallest);
    const Distance distance = *diff(zeros, one).pairs[0].distance;
    EXPECT_EQ(distance.count, kCount);
    EXPECT_EQ(distance.changed, 1U);
    EXPECT_EQ(distance.max_ulps, 1);
  }
}

}  // namespace
}  // namespace ckpt::test
