// MessagePack, JSON and CBOR, a value at a time. The libraries that parse the first two want the
// whole document in memory, and a record's tensors are part of the document.
#pragma once

#include <ckpt/tree.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/burn/cursor.h"

namespace ckpt::formats::burn {

struct Token {
  enum class Type : std::uint8_t { scalar, text, binary, list, map };

  Type type = Type::scalar;
  Node scalar{};            // Null, a boolean or a number.
  std::string_view text{};  // Lasts until the decoder is next used.
  // A binary's length; its bytes are next in the cursor. In a list or map it is the decoder's own.
  std::uint64_t size = 0;

  bool is(Type other) const { return type == other; }
};

class Decoder {
 public:
  explicit Decoder(Cursor& input) : input_(input) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  Cursor& input() const { return input_; }

  virtual Token next() = 0;
  virtual Token next_key() { return next(); }
  // Whether another item or entry follows. Call it once before each, and once after the last.
  virtual bool more(Token& container) { return container.size-- > 0; }
  // After an item of a list, decodes as many more as it can do quickly, if they are numbers below
  // 256, and returns how many.
  virtual std::size_t next_bytes(MutableBytes /*out*/) { return 0; }
  // Whether the document ends here.
  virtual bool at_end() { return input_.peek(1).empty(); }

  [[noreturn]] void fail_malformed(std::string_view cause) const;

 private:
  Cursor& input_;
};

// Decodes values as nodes.
class TreeReader {
 public:
  explicit TreeReader(Decoder& decoder) : decoder_(decoder) {}
  TreeReader(const TreeReader&) = delete;
  TreeReader& operator=(const TreeReader&) = delete;
  virtual ~TreeReader() = default;

  Node read(Token token);
  Node read_key();
  // The next value, which must be a map, unread.
  Token open_map();
  // A binary, or a list of numbers below 256. Returns false, having skipped it, for another list.
  bool read_bytes(Token token, const Sink& sink);
  std::string read_all_bytes(Token token);

  // Of the value that is being read, even after an exception.
  std::string path() const;

 protected:
  virtual Node read_map(Token token);
  void skip_rest(Token& list, Token item);
  void enter(const Node& key);
  void leave() { keys_.pop_back(); }
  Decoder& decoder() const { return decoder_; }

 private:
  Node read_list(Token token);

  Decoder& decoder_;
  std::vector<Node> keys_;
  std::uint64_t node_count_ = 0;
  Buffer run_;
};

// Encoded text, with gaps for bytes that are still to be read.
struct Document {
  struct Gap {
    std::size_t position;
    SourcePtr bytes;
  };

  std::string text;
  std::vector<Gap> gaps;
};

class Encoder {
 public:
  Encoder() = default;
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  virtual ~Encoder() = default;

  // Null, a boolean, a float or an integer of 64 bits.
  virtual void scalar(const Node& node) = 0;
  virtual void text(std::string_view text) = 0;
  virtual void binary(SourcePtr bytes) = 0;
  // The next `size` values, or pairs of values, are its contents.
  virtual void list(std::size_t size) = 0;
  virtual void map(std::size_t size) = 0;

  // Scalars, lists and maps, with all that they hold.
  void tree(const Node& node);
  void counts(const Shape& counts);

  const Document& document() const { return document_; }

 protected:
  std::string& out() { return document_.text; }
  void leave_gap(SourcePtr bytes) { document_.gaps.push_back({out().size(), std::move(bytes)}); }

 private:
  Document document_;
};

std::unique_ptr<Decoder> message_pack_decoder(Cursor& input);
std::unique_ptr<Decoder> json_decoder(Cursor& input);
std::unique_ptr<Decoder> cbor_decoder(Cursor& input);

std::unique_ptr<Encoder> message_pack_encoder();
std::unique_ptr<Encoder> json_encoder();
std::unique_ptr<Encoder> cbor_encoder();

}  // namespace ckpt::formats::burn
