#pragma once

#include <ckpt/checkpoint.h>

#include <optional>
#include <unordered_set>

#include "formats/burn/annex.h"
#include "formats/burn/spool.h"
#include "formats/burn/syntax.h"

namespace ckpt::formats::burn {

// What one pass over a record learns too late for its own use. Burn's files rarely need a second.
struct Hindsight {
  Node envelope{};
  // The positions of values that began like a tensor's elements and were something else.
  std::unordered_set<std::uint64_t> not_elements{};
};

// One pass over a record.
class RecordParser final : public TreeReader {
 public:
  RecordParser(Decoder& decoder, Spool& spool, Hindsight& hindsight)
      : TreeReader(decoder), spool_(spool), hindsight_(hindsight) {}

  // Nothing if the document is no record.
  std::optional<Checkpoint> parse();
  // Whether the result is wrong, and another pass with the same hindsight will do better.
  bool needs_another_pass() const { return needs_another_pass_; }

 private:
  // The "bytes" or "value" of a map that may turn out to be a tensor.
  struct Elements {
    std::uint64_t position = 0;
    SourcePtr bytes{};             // Null if the list held something else.
    std::optional<DType> dtype{};  // Of a "value"; "bytes" have theirs beside them.
  };

  Node read_map(Token token) override;
  Node interpret(Map map, const std::optional<Elements>& elements);
  SourcePtr read_tensor_bytes(Token token);
  Elements read_numbers(Token list);
  void skim(Token token, std::size_t depth);
  bool knows_envelope() const { return !hindsight_.envelope.is(Kind::null); }
  bool envelope_says(const char* key, std::string_view value) const;

  Spool& spool_;
  Hindsight& hindsight_;
  Annex annex_;
  bool is_state_tree_ = false;
  bool needs_another_pass_ = false;
};

}  // namespace ckpt::formats::burn
