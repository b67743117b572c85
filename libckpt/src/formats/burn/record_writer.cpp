#include <ckpt/walk.h>

#include <algorithm>
#include <cmath>
#include <memory_resource>
#include <unordered_set>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/burn/annex.h"
#include "formats/burn/byte_lists.h"
#include "formats/burn/record.h"
#include "formats/burn/syntax.h"
#include "formats/burn/vocabulary.h"
#include "formats/gzip/gzip.h"

namespace ckpt::formats::burn {
namespace {

constexpr std::string_view kForeignNotice =
    "PyTorch's names and layouts, not a Burn module: use `ckpt convert` with --like or --layout "
    "burn";
// JSON is up to four times as large as its tensors; more threads would pass the memory target.
constexpr unsigned kMostJsonThreads = 8;

class RecordWriter {
 public:
  RecordWriter(Encoder& out, Format format) : out_(out), format_(format) {}

  void write(const Checkpoint& checkpoint) {
    try {
      is_burn_tree(checkpoint) ? write_for_burn(checkpoint) : write_foreign(checkpoint);
    } catch (const Error& error) {
      throw error.at_path(path_);
    }
  }

 private:
  void write_for_burn(const Checkpoint& checkpoint) {
    const Node& envelope = *checkpoint.metadata.find(kBurnKey);
    const bool needs_annex = checkpoint.metadata.size() > 1 || !is_envelope(envelope);
    begin_record(needs_annex ? 4 : 3, is_envelope(envelope) ? envelope : default_envelope());
    write_item(checkpoint.root, 0);
    out_.text("_b");
    is_json(format_) ? out_.scalar({}) : out_.list(0);
    if (!needs_annex) return;
    annex_.describe(checkpoint, false);
    write_annex();
  }

  void write_foreign(const Checkpoint& checkpoint) {
    Node envelope = default_envelope();
    envelope.map().set("format", kForeignNotice);
    envelope.map().set("settings", kForeignSettings);
    begin_record(5, envelope);
    show(checkpoint.root, 0);
    // Burn wants a unit here, so it refuses the record even for a module whose fields are optional.
    out_.text("_b");
    out_.text(kForeignNotice);

    const std::size_t shown = annex_.stored().size();
    annex_.describe(checkpoint, true);
    out_.text(kUnshownKey);
    out_.list(annex_.stored().size() - shown);
    for (const SourcePtr& bytes : std::span(annex_.stored()).subspan(shown)) {
      out_.map(1);
      show_key("bytes");
      out_.binary(bytes);
    }
    write_annex();
  }

  void begin_record(std::size_t size, const Node& envelope) {
    out_.map(size);
    out_.text("metadata");
    out_.tree(envelope);
    out_.text("item");
  }

  void write_annex() {
    out_.text(kAnnexKey);
    out_.binary(annex_.encode());
  }

  // After an exception, path_ stays where it was thrown.
  void beneath(std::string_view name, const auto& action) {
    const std::size_t length = path_.size();
    path_.append(length == 0 ? "" : "/").append(name);
    action();
    path_.resize(length);
  }

  void write_list(const Node& list, const std::function<void(const Node&)>& write_one) {
    out_.list(list.items().size());
    std::size_t index = 0;
    for (const Node& item : list.items())
      beneath(std::to_string(index++), [&] { write_one(item); });
  }

  // Undoes RecordParser::interpret().
  void write_item(const Node& node, std::size_t depth) {
    require_depth(depth);
    if (node.is(Kind::tensor)) {
      write_tensor(node.tensor());
    } else if (node.has_items()) {
      write_list(node, [&](const Node& item) { write_item(item, depth + 1); });
    } else if (node.is(Kind::map)) {
      write_fields(node, depth);
    } else if (!node.is_scalar() ||
               (is_json(format_) && node.is(Kind::real) && !std::isfinite(node.as_real()))) {
      fail(ErrorKind::unsupported, "a Burn record cannot hold {}; leave it out with --exclude",
           repr(node));
    } else {
      out_.tree(node);
    }
  }

  void write_fields(const Node& node, std::size_t depth) {
    const Node* rank = rank_of_state(node);
    if (rank) {
      out_.map(1);
      out_.text("V1");
      out_.map(1);
      out_.text(fmt::format("Rank{}", rank->as_integer()));
    }
    out_.map(node.map().size() - (rank ? 1 : 0));
    for (const Map::Entry& entry : node.map()) {
      if (&entry.value == rank) continue;
      write_item(entry.key, depth + 1);
      beneath(entry.key.is(Kind::text) ? entry.key.as_text() : repr(entry.key),
              [&] { write_item(entry.value, depth + 1); });
    }
  }

  void write_tensor(const Tensor& tensor) {
    require_loadable(tensor);
    if (const Node* id = parameter_id(tensor)) {
      out_.map(2);
      out_.text("id");
      out_.tree(*id);
      out_.text("param");
    }
    out_.map(3);
    out_.text("bytes");
    out_.binary(tensor.source);
    out_.text("shape");
    out_.counts(stored_shape(tensor));
    out_.text("dtype");
    out_.tree(dtype_spelling(tensor));
  }

  // The tree as any MessagePack or JSON reader can take it, with text for keys and for the values
  // that they have no type for. Only a tensor has a list or binary under the key "bytes".
  void show(const Node& node, std::size_t depth) {
    require_depth(depth);
    if (node.is(Kind::tensor)) {
      show_tensor(node.tensor());
    } else if (node.has_items()) {
      write_list(node, [&](const Node& item) { show(item, depth + 1); });
    } else if (node.is(Kind::map) || node.is(Kind::object)) {
      show_children(node, depth);
    } else if (node.is(Kind::text)) {
      out_.text(printable(node.as_text()));
    } else if (node.is(Kind::bytes) || node.is(Kind::big_integer) || node.is(Kind::cycle)) {
      out_.text(printable(repr(node)));
    } else {
      out_.scalar(node);
    }
  }

  void show_children(const Node& node, std::size_t depth) {
    std::vector<Child> content = children(node);
    std::erase_if(content, [](const Child& child) { return child.is_detail; });
    out_.map(content.size());
    for (const Child& child : content) {
      const bool like_tensor = child.name == "bytes" && child.node.has_items();
      show_key(like_tensor ? "\"bytes\"" : printable(child.name));
      beneath(child.name, [&] { show(child.node, depth + 1); });
    }
  }

  // A tied tensor has its bytes only where it first appears.
  void show_tensor(const Tensor& tensor) {
    const bool has_bytes = tensor.source && shown_.insert(tensor.source.get()).second;
    out_.map(has_bytes ? 3 : 2);
    if (has_bytes) {
      show_key("bytes");
      out_.binary(tensor.source);
      annex_.note_bytes(tensor.source);
    }
    show_key("shape");
    out_.counts(tensor.shape);
    show_key("dtype");
    const Node spelling = dtype_spelling(tensor);
    if (spelling.is(Kind::text)) {
      out_.text(spelling.as_text());
    } else {
      out_.text(tensor.dtype == DType::boolean ? "Bool" : name(tensor.dtype));
    }
  }

  void show_key(std::string_view key) {
    annex_.note_name(key);
    out_.text(key);
  }

  Encoder& out_;
  Format format_;
  Annex annex_;
  std::string path_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_set<const Source*> shown_{&arena_};
};

// Even items are the stretches of a document's text, and odd ones its gaps.
io::Batches batches_of(const Document& document) {
  std::vector<std::uint64_t> sizes;
  std::size_t position = 0;
  for (const Document::Gap& gap : document.gaps) {
    sizes.push_back(gap.position - std::exchange(position, gap.position));
    sizes.push_back(gap.bytes->size());
  }
  sizes.push_back(document.text.size() - position);
  return io::Batches(std::move(sizes));
}

void render(const Document& document, Format format, const io::Piece& piece, Buffer& out) {
  const std::size_t gap = piece.item / 2;
  if (piece.item % 2 == 0) {
    const std::size_t start = gap == 0 ? 0 : document.gaps[gap - 1].position;
    out.append(bytes_of(document.text).subspan(start + piece.offset, piece.size));
  } else if (is_json(format)) {
    thread_local Buffer scratch;
    spell_byte_list(document.gaps[gap].bytes->view(piece.offset, scratch.resize(piece.size)),
                    piece.offset == 0, out);
  } else {
    document.gaps[gap].bytes->read(piece.offset, out.extend(piece.size));
  }
}

}  // namespace

void write_record(const Checkpoint& checkpoint, Format format, OutputStream& output,
                  const Work& work) {
  const auto encoder = is_json(format) ? json_encoder() : message_pack_encoder();
  RecordWriter(*encoder, format).write(checkpoint);

  const io::Batches batches = batches_of(encoder->document());
  const auto produce = [&](io::Pieces pieces, Buffer& out) {
    for (const io::Piece& piece : pieces) render(encoder->document(), format, piece, out);
  };
  Work limited = work;
  if (is_json(format)) limited.threads = std::min(io::thread_count(work), kMostJsonThreads);
  if (is_gzipped(format)) {
    gzip::deflate(batches, limited, produce, output);
  } else {
    io::run_in_order(batches, limited, produce,
                     [&](io::Pieces, Buffer& out) { output.write(out.bytes()); });
  }
}

}  // namespace ckpt::formats::burn
