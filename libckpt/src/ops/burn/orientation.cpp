#include "ops/burn/orientation.h"

#include <ckpt/select.h>

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace ckpt::ops {
namespace {

constexpr std::string_view kAllOthers = "*";

// The matrices that one flag names.
struct Named {
  std::vector<bool> at;
  bool all_others = false;
};

Named named_by(std::string_view flag, std::span<const std::string> patterns,
               std::span<const Weight> weights) {
  Named named{std::vector<bool>(weights.size())};
  for (const std::string& pattern : patterns) {
    if (pattern == kAllOthers) {
      named.all_others = true;
      continue;
    }
    const Selection glob{.include = {pattern}};
    bool used = false;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Weight& weight = weights[i];
      if (!weight.is_matrix()) continue;
      if (glob.contains(weight.name) || glob.contains(weight.layer()) ||
          glob.contains(weight.path)) {
        named.at[i] = used = true;
      }
    }
    if (!used) fail(ErrorKind::mismatch, "{} '{}' matches no layer with a matrix", flag, pattern);
  }
  return named;
}

[[noreturn]] void fail_undecided(std::span<const std::string> names, bool has_linear_as_is) {
  fail(ErrorKind::mismatch,
       "cannot tell whether to transpose {}; name each with --linear GLOB (a PyTorch Linear, which "
       "is transposed) or --embedding GLOB (which stays as it is); {}",
       some_of(names),
       has_linear_as_is ? "other layers here are [in, out] already, like GPT-2's Conv1D, and for "
                          "those --embedding is right"
                        : "'*' stands for all the others");
}

}  // namespace

std::vector<bool> orient(std::span<const Weight> weights, const MatrixKinds& kinds,
                         const std::function<Evidence(std::size_t)>& examine) {
  const Named linear = named_by("--linear", kinds.linear, weights);
  const Named embedding = named_by("--embedding", kinds.embedding, weights);
  if (linear.all_others && embedding.all_others) {
    fail(ErrorKind::mismatch, "only one of --linear and --embedding can be '*'");
  }
  std::vector<Evidence> evidence(weights.size(), Evidence::as_is);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].is_matrix()) evidence[i] = examine(i);
  }
  // A model that stores one Linear the other way round may store its square ones so too.
  const bool has_linear_as_is = std::ranges::count(evidence, Evidence::linear_as_is) > 0;

  std::vector<bool> transposed(weights.size());
  std::vector<std::string> undecided;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const bool is_square_linear = evidence[i] == Evidence::square_linear;
    if (linear.at[i] && embedding.at[i]) {
      fail(ErrorKind::mismatch, "both --linear and --embedding match {}", weights[i].name);
    } else if (linear.at[i] || embedding.at[i]) {
      transposed[i] = linear.at[i];
    } else if (weights[i].is_linear && weights[i].is_matrix()) {
      transposed[i] = true;
    } else if (is_square_linear && has_linear_as_is) {
      // --linear '*' is too casual to overrule the other layers.
      if (!embedding.all_others) undecided.push_back(weights[i].name);
    } else if (evidence[i] == Evidence::none) {
      transposed[i] = linear.all_others;
      if (!linear.all_others && !embedding.all_others) undecided.push_back(weights[i].name);
    } else {
      transposed[i] = evidence[i] == Evidence::transposed || is_square_linear;
    }
  }
  if (!undecided.empty()) fail_undecided(undecided, has_linear_as_is);
  return transposed;
}

}  // namespace ckpt::ops
