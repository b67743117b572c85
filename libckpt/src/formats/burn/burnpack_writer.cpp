#include <algorithm>
#include <unordered_set>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/burn/annex.h"
#include "formats/burn/burnpack.h"
#include "formats/burn/nest.h"
#include "formats/burn/syntax.h"
#include "formats/burn/vocabulary.h"
#include "io/output.h"

namespace ckpt::formats::burn {
namespace {

// Starts every name in a tree that is not in Burn's layouts, so that no module finds its weights.
constexpr std::string_view kForeignPrefix = "not-for-burn/";

// Burn refuses more.
constexpr std::size_t kMostTensors = 100'000;
constexpr std::uint64_t kLargestTensor = std::uint64_t{10} << 30;
constexpr std::uint64_t kLargestFile = std::uint64_t{100} << 30;

struct Entry {
  std::string name;
  Node dtype;
  Shape shape;
  SourcePtr bytes;
  std::optional<std::uint64_t> id{};
};

struct Contents {
  std::vector<Entry> tensors;
  Map scalars, strings;
};

Node tagged(const Node& scalar) {
  if (scalar.is(Kind::boolean)) return Map{{"Bool", scalar}};
  if (scalar.is(Kind::real)) return Map{{"Float", scalar}};
  return Map{{scalar.is(Kind::integer) && scalar.as_integer() < 0 ? "Int" : "UInt", scalar}};
}

bool is_number(const Node& node) {
  return node.kind() >= Kind::boolean && node.kind() <= Kind::real;
}

void add_tensor(Contents& contents, const std::string& name, const Tensor& tensor,
                std::optional<std::uint64_t> id) {
  require_loadable(tensor);
  if (tensor.source->size() > kLargestTensor) {
    fail(ErrorKind::unsupported, "Burn loads no tensor over 10 GiB; narrow it with --dtype");
  }
  if (const Node* own_id = parameter_id(tensor)) id = id_number(own_id->as_text());
  // The reason to make a Burnpack is a newer Burn, which refuses the old spelling of bool.
  Node dtype = dtype_spelling(tensor);
  if (dtype == Node("Bool")) dtype = dtype_spelling({.dtype = DType::boolean});
  contents.tensors.push_back({name, dtype, stored_shape(tensor), tensor.source, id});
}

// `id` is that of the parameter whose optimizer state this is part of.
void flatten(Contents& contents, const Node& node, const std::string& name,
             std::optional<std::uint64_t> id, std::size_t depth) {
  require_depth(depth);
  if (is_number(node)) contents.scalars.set(name, tagged(node));
  if (node.is(Kind::tensor)) {
    naming_path(name, [&] { add_tensor(contents, name, node.tensor(), id); });
    return;
  }
  for (const Child& child : children(node)) {
    const auto owner = rank_of_state(child.node) ? id_number(child.name) : id;
    const std::string step = rank_of_state(child.node) ? std::to_string(*owner) : child.name;
    flatten(contents, child.node, join_name(name, step), owner, depth + 1);
  }
}

// A record does not say which scheduler its number belongs to. In a Burnpack each kind of scheduler
// looks for its own name and skips the others.
void add_scheduler(Contents& contents, const std::string& prefix, const Node& state) {
  if (state.is(Kind::real)) {
    contents.scalars.set(join_name(prefix, "previous_lr"), tagged(state));
    return;
  }
  for (const char* name : {"current_iter", "iter_idx", "remaining_iters", "step"}) {
    contents.scalars.set(join_name(prefix, name), tagged(state));
  }
}

// Returns false if `root` is no scheduler's state. "0" is the group of all parameters.
bool add_schedulers(Contents& contents, const Node& root) {
  if (is_number(root)) {
    add_scheduler(contents, "0", root);
    return true;
  }
  if (root.has_items() && !root.items().empty() && root[0].is(Kind::real)) {
    fail(ErrorKind::unsupported,
         "a scheduler record of Burn 0.13 or 0.14 has no counterpart in a Burnpack");
  }
  const Node* composed = root.is(Kind::map) ? root.find("schedulers") : nullptr;
  const auto is_variant = [](const Node& part) {
    return part.is(Kind::map) && part.map().size() == 1 && is_number(part.map().begin()->value);
  };
  if (!composed || root.map().size() != 1 || !composed->has_items() ||
      !std::ranges::all_of(composed->items(), is_variant)) {
    return false;
  }
  for (const Child& part : children(*composed)) {
    add_scheduler(contents, join_name("0", part.name), part.node.map().begin()->value);
  }
  return true;
}

Contents contents_for_burn(const Checkpoint& checkpoint) {
  Contents contents;
  if (!add_schedulers(contents, checkpoint.root)) flatten(contents, checkpoint.root, "", {}, 0);
  std::unordered_set<std::string_view> names;
  std::uint64_t size = 0;
  for (const Entry& entry : contents.tensors) {
    if (!names.insert(entry.name).second) {
      fail(ErrorKind::mismatch, "two tensors would be named {}; change one with --rename",
           repr(entry.name));
    }
    size += entry.bytes->size();
  }
  if (names.size() > kMostTensors || size > kLargestFile) {
    fail(ErrorKind::unsupported,
         "Burn loads at most 100,000 tensors and 100 GiB from one file; split it with --select");
  }
  const Node& strings = *checkpoint.metadata.find(kBurnKey);
  if (strings.is(Kind::map) && !is_envelope(strings)) {
    for (const auto& [key, value] : strings.map()) {
      if (key.is(Kind::text) && value.is(Kind::text)) contents.strings.set(key, value);
    }
  }
  return contents;
}

Entry plain_bytes(std::string name, const SourcePtr& bytes) {
  return {std::move(name), "U8", {bytes->size()}, bytes};
}

// A tied tensor is listed once, and one whose dtype Burn lacks is listed as bytes.
Contents foreign_contents(const Checkpoint& checkpoint) {
  Contents contents;
  std::unordered_set<const Source*> listed;
  for (const NamedTensor& named : tensors(checkpoint.root)) {
    const Tensor& tensor = named.tensor();
    if (!tensor.source || !listed.insert(tensor.source.get()).second) continue;
    std::string name = std::string(kForeignPrefix) + printable(named.path);
    const Node dtype = dtype_spelling(tensor);
    contents.tensors.push_back(
        dtype.is(Kind::null) ? plain_bytes(std::move(name), tensor.source)
                             : Entry{std::move(name), dtype, stored_shape(tensor), tensor.source});
  }
  return contents;
}

void encode_tensors(Encoder& out, std::span<const Entry> tensors) {
  out.map(tensors.size());
  std::uint64_t offset = 0;
  for (const Entry& entry : tensors) {
    out.text(entry.name);
    out.map(entry.id ? 4 : 3);
    out.text("dtype");
    out.tree(entry.dtype);
    out.text("shape");
    out.counts(entry.shape);
    out.text("data_offsets");
    out.counts({offset, offset + entry.bytes->size()});
    offset = aligned(offset + entry.bytes->size());
    if (!entry.id) continue;
    out.text("param_id");
    out.scalar(*entry.id);
  }
}

void encode_header(Encoder& out, const Contents& contents, const Annex& annex) {
  out.map(5);
  out.text("tensors");
  encode_tensors(out, contents.tensors);
  out.text("metadata");
  out.tree(contents.strings);
  out.text("scalars");
  out.tree(contents.scalars);
  out.text(kAnnexKey);
  out.binary(annex.encode());
  // Burn 0.19 expects the tensors right after the header, and later versions at the next multiple
  // of the alignment, so the header is made to end at one. Such a length takes three bytes to say.
  out.text("padding");
  const std::size_t end = kBurnpackPrefixSize + out.document().text.size() + 3;
  out.text(std::string(aligned(end) - end + kBurnpackAlignment, ' '));
}

}  // namespace

void write_burnpack(const Checkpoint& checkpoint, OutputStream& output, const Work& work) {
  Contents contents =
      is_burn_tree(checkpoint) ? contents_for_burn(checkpoint) : foreign_contents(checkpoint);
  Annex annex;
  for (const Entry& entry : contents.tensors) annex.note_bytes(entry.bytes);
  annex.describe(checkpoint, true);
  for (std::size_t i = contents.tensors.size(); i < annex.stored().size(); ++i) {
    contents.tensors.push_back(
        plain_bytes(fmt::format("{}~{}", kForeignPrefix, i), annex.stored()[i]));
  }
  for (const Entry& entry : contents.tensors) annex.note_name(entry.name);

  const auto encoder = cbor_encoder();
  encode_header(*encoder, contents, annex);
  const std::string& header = encoder->document().text;
  if (!std::in_range<std::uint32_t>(header.size())) {
    fail(ErrorKind::unsupported, "its tree is too large for a Burnpack's header; use --to ckz");
  }
  std::string prefix(kBurnpackMagic);
  append_value(prefix, kBurnpackVersion);
  append_value(prefix, static_cast<std::uint32_t>(header.size()));

  std::vector<SourcePtr> parts{own(std::move(prefix)), borrow(bytes_of(header))};
  const SourcePtr zeros = own(std::string(kBurnpackAlignment, '\0'));
  std::uint64_t size = 0;
  for (const Entry& entry : contents.tensors) {
    if (aligned(size) > size) parts.push_back(slice(zeros, 0, aligned(size) - size));
    parts.push_back(entry.bytes);
    size = entry.bytes->size();
  }
  io::write_sources(parts, output, work);
}

}  // namespace ckpt::formats::burn
