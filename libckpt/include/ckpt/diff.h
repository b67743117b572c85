// How one tree differs from another.
#pragma once

#include <ckpt/select.h>
#include <ckpt/tree.h>

#include <optional>
#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// Between two tensors of one shape. Values are compared as numbers: NaN equals NaN, and -0 equals
// 0. A complex element counts as two values. Of an opaque dtype, only the changed bytes are known.
struct Distance {
  std::uint64_t count = 0, changed = 0;
  // Where |a - b| > atol + rtol * |b|, as in numpy.isclose().
  std::uint64_t beyond_tolerance = 0;
  // The changed values that are NaN or infinite on a side. They are beyond any tolerance, and the
  // figures below leave them out.
  std::uint64_t non_finite = 0;

  double max_abs = 0;
  double max_ulps = 0;     // In the coarser of the two dtypes.
  double relative_l2 = 0;  // |a - b| / |a|
  double cosine = 1;
};

enum class Change : std::uint8_t { same, changed, dtype, shape, added, removed };

std::string_view name(Change change);

// How the two paths of a pair relate. Wrappers, such as "module.", are no difference.
enum class Naming : std::uint8_t { same, wrapped, renamed };

// A leaf of either tree, and its counterpart. A side that lacks it has the other's path.
struct Pair {
  std::string path_a{}, path_b{};
  Node a{}, b{};
  Naming naming = Naming::same;
  Change change = Change::same;
  std::optional<Distance> distance{};

  bool differs() const { return change != Change::same || naming == Naming::renamed; }
  bool has_tensor() const { return a.is(Kind::tensor) || b.is(Kind::tensor); }
};

// `count` paths that have `to` in B where they have `from` in A.
struct Renaming {
  Naming naming;
  std::string from, to;
  std::size_t count = 0;
};

struct DiffOptions {
  // For tensors and floats.
  double atol = 0, rtol = 0;
  // A pair is selected by either of its paths.
  Selection selection{};
  Work work{};
};

struct Diff {
  // Every tensor, and the other leaves that differ.
  std::vector<Pair> pairs;
  std::vector<Renaming> renamings;

  bool differs() const;
};

// Streams both trees in bounded memory. Tensors with equal recorded hashes are not read.
Diff diff(const Node& a, const Node& b, const DiffOptions& options = {});

}  // namespace CKPT_PUBLIC ckpt
