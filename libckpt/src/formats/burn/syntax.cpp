#include "formats/burn/syntax.h"

#include <ckpt/walk.h>

#include "core/fail.h"
#include "core/graph.h"
#include "core/limits.h"

namespace ckpt::formats::burn {

using Type = Token::Type;

void Decoder::fail_malformed(std::string_view cause) const {
  fail(ErrorKind::corrupt, "malformed at byte {}: {}", input_.position(), cause);
}

Node TreeReader::read(Token token) {
  // Gzipped data may really hold what it announces; a plain file is more likely to end first.
  const bool is_container = token.is(Type::list) || token.is(Type::map);
  const std::uint64_t announced = is_container && decoder_.input().gzipped() ? token.size : 0;
  if (++node_count_ + announced > limits::kNodes) {
    fail(ErrorKind::limit, "the tree has more than {} nodes", limits::kNodes);
  }
  switch (token.type) {
    case Type::text: return token.text;
    case Type::binary: return Node::bytes(read_all_bytes(std::move(token)));
    case Type::list: return read_list(std::move(token));
    case Type::map: return read_map(std::move(token));
    default: return token.scalar;
  }
}

Node TreeReader::read_key() {
  Token key = decoder_.next_key();
  if (key.is(Type::list) || key.is(Type::map)) decoder_.fail_malformed("a key is no scalar");
  return read(std::move(key));
}

Token TreeReader::open_map() {
  Token token = decoder_.next();
  if (!token.is(Type::map)) decoder_.fail_malformed("expected a map");
  return token;
}

Node TreeReader::read_list(Token token) {
  std::vector<Node> items;
  while (decoder_.more(token)) {
    enter(items.size());
    items.push_back(read(decoder_.next()));
    leave();
  }
  return Node::list(std::move(items));
}

Node TreeReader::read_map(Token token) {
  Map map;
  while (decoder_.more(token)) {
    const Node key = read_key();
    enter(key);
    map.set(key, read(decoder_.next()));
    leave();
  }
  return map;
}

bool TreeReader::read_bytes(Token token, const Sink& sink) {
  if (token.is(Type::binary)) {
    decoder_.input().copy(token.size, sink);
    return true;
  }
  constexpr std::size_t kLongestRun = 64 << 10;
  const MutableBytes run = run_.resize(kLongestRun);
  while (decoder_.more(token)) {
    Token item = decoder_.next();
    if (!item.scalar.is(Kind::integer) || (item.scalar.as_integer() & ~0xff) != 0) {
      skip_rest(token, std::move(item));
      return false;
    }
    run[0] = static_cast<std::byte>(item.scalar.as_integer());
    sink(run.first(1 + decoder_.next_bytes(run.subspan(1))));
  }
  return true;
}

std::string TreeReader::read_all_bytes(Token token) {
  std::string bytes;
  const auto require_size = [](std::uint64_t size) {
    if (size > limits::kStructureBytes) {
      fail(ErrorKind::limit, "a value is past the limit of {} bytes", limits::kStructureBytes);
    }
  };
  if (decoder_.input().gzipped()) require_size(token.size);
  const auto append = [&](Bytes piece) {
    require_size(bytes.size() + piece.size());
    bytes += text_of(piece);
  };
  if (!(token.is(Type::binary) || token.is(Type::list)) || !read_bytes(std::move(token), append)) {
    decoder_.fail_malformed("expected bytes");
  }
  return bytes;
}

void TreeReader::skip_rest(Token& list, Token item) {
  read(std::move(item));
  while (decoder_.more(list)) read(decoder_.next());
}

void TreeReader::enter(const Node& key) {
  require_depth(keys_.size());
  keys_.push_back(key);
}

std::string TreeReader::path() const {
  constexpr std::size_t kStepsShown = 32;
  std::string path;
  for (const Node& key : std::span(keys_).first(std::min(keys_.size(), kStepsShown))) {
    path = join_path(path, key.is(Kind::text) ? escape_key(key.as_text()) : repr(key));
  }
  return path;
}

void Encoder::tree(const Node& node) {
  if (node.is(Kind::map)) {
    map(node.map().size());
    for (const auto& [key, value] : node.map()) {
      tree(key);
      tree(value);
    }
  } else if (node.has_items()) {
    list(node.items().size());
    for (const Node& item : node.items()) tree(item);
  } else if (node.is(Kind::text)) {
    text(node.as_text());
  } else if (node.is(Kind::bytes)) {
    binary(own(node.as_bytes()));
  } else {
    scalar(node);
  }
}

void Encoder::counts(const Shape& counts) {
  list(counts.size());
  for (const std::uint64_t count : counts) scalar(count);
}

}  // namespace ckpt::formats::burn
