#include <ckpt/json.h>

#include <algorithm>

#include "core/text.h"
#include "formats/burn/byte_lists.h"
#include "formats/burn/syntax.h"

namespace ckpt::formats::burn {
namespace {

using Type = Token::Type;

constexpr std::size_t kLongestNumber = 512;

bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
bool ends_word(char c) { return c == ',' || c == ']' || c == '}' || is_space(c); }

class JsonDecoder final : public Decoder {
 public:
  explicit JsonDecoder(Cursor& input) : Decoder(input) {
    const std::string_view start = input.peek(3);
    input.advance(start.size() - without_byte_order_mark(start).size());
  }

  Token next() override {
    if (accept('{')) return {.type = Type::map};
    if (accept('[')) return {.type = Type::list};
    return upcoming() == '"' ? string() : Token{.scalar = word()};
  }

  Token next_key() override {
    if (upcoming() != '"') fail_malformed("expected a key");
    Token key = string();
    if (!accept(':')) fail_malformed("expected a colon");
    return key;
  }

  bool more(Token& container) override {
    if (accept(container.is(Type::map) ? '}' : ']')) return false;
    if (container.size++ > 0 && !accept(',')) fail_malformed("expected a comma");
    return true;
  }

  std::size_t next_bytes(MutableBytes out) override {
    const auto [consumed, produced] = parse_byte_list(input().peek(1), out);
    input().advance(consumed);
    return produced;
  }

  bool at_end() override {
    while (true) {
      const std::string_view ahead = input().peek(1);
      const std::size_t spaces = std::ranges::find_if_not(ahead, is_space) - ahead.begin();
      input().advance(spaces);
      if (spaces == 0) return ahead.empty();
    }
  }

 private:
  char upcoming() {
    if (at_end()) input().fail_at_end();
    return input().peek(1).front();
  }

  bool accept(char wanted) {
    if (upcoming() != wanted) return false;
    input().advance(1);
    return true;
  }

  Token string() {
    std::size_t end = 1;
    bool has_escapes = false;
    while (true) {
      const std::string_view ahead = input().peek(end + 1);
      if (ahead.size() <= end) input().fail_at_end();
      if (ahead[end] == '"') break;
      has_escapes |= ahead[end] == '\\';
      end += ahead[end] == '\\' ? 2 : 1;
    }
    const std::string_view quoted = input().take(end + 1);
    text_ = has_escapes ? parse_json(quoted).as_text() : quoted.substr(1, end - 1);
    return {.type = Type::text, .text = text_};
  }

  Node word() {
    std::string_view word = input().peek(kLongestNumber).substr(0, kLongestNumber);
    const std::size_t size = std::ranges::find_if(word, ends_word) - word.begin();
    // A record is a map, so it cannot end with a word.
    if (size == word.size() && size < kLongestNumber) input().fail_at_end();
    word = input().take(size);
    if (word == "null") return {};
    if (word == "true" || word == "false") return word == "true";
    std::optional<Node> number = parse_number<std::int64_t>(word);
    if (!number) number = parse_number<std::uint64_t>(word);
    if (!number) number = parse_number<double>(word);
    if (!number) fail_malformed("expected a JSON value");
    return *number;
  }

  std::string text_;
};

class JsonEncoder final : public Encoder {
 public:
  void scalar(const Node& node) override {
    const bool is_key = !open_.empty() && open_.back().closer == '}' && open_.back().done % 2 == 0;
    value(is_key ? to_json(to_json(node)) : to_json(node));
  }

  void text(std::string_view text) override { value(to_json(text)); }

  void binary(SourcePtr bytes) override {
    begin("[");
    leave_gap(std::move(bytes));
    out() += ']';
    close_finished();
  }

  void list(std::size_t size) override { open("[", ']', size); }
  void map(std::size_t size) override { open("{", '}', 2 * size); }

 private:
  struct Container {
    char closer;
    std::size_t size, done = 0;  // Keys count too.
  };

  void begin(std::string_view start) {
    if (!open_.empty()) {
      const std::size_t index = open_.back().done++;
      if (index > 0) out() += open_.back().closer == '}' && index % 2 == 1 ? ':' : ',';
    }
    out() += start;
  }

  void value(std::string_view whole) {
    begin(whole);
    close_finished();
  }

  void open(std::string_view opener, char closer, std::size_t size) {
    begin(opener);
    open_.push_back({closer, size});
    close_finished();
  }

  void close_finished() {
    for (; !open_.empty() && open_.back().done == open_.back().size; open_.pop_back()) {
      out() += open_.back().closer;
    }
  }

  std::vector<Container> open_;
};

}  // namespace

std::unique_ptr<Decoder> json_decoder(Cursor& input) {
  return std::make_unique<JsonDecoder>(input);
}

std::unique_ptr<Encoder> json_encoder() { return std::make_unique<JsonEncoder>(); }

}  // namespace ckpt::formats::burn
