#include "formats/pickle/pickler.h"

#include <ckpt/walk.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/bytes.h"
#include "core/fail.h"
#include "core/graph.h"
#include "formats/pickle/text.h"

namespace ckpt::formats::pickle {
namespace {

// Shorter scalars are cheaper to repeat than to remember.
constexpr std::size_t kLongestRepeatedScalar = 64;
// Protocol 2 spells bytes as text, which has to be made in memory. Arrays past this total are
// copied as they are, with an instruction of a later protocol.
constexpr std::uint64_t kMostSpelledArrayBytes = 16 << 20;

bool is_worth_remembering(const Node& node) {
  if (!node.is_scalar()) return !node.is(Kind::tuple) || !node.items().empty();
  return node.identity() &&
         (node.is(Kind::text) ? node.as_text() : node.as_bytes()).size() > kLongestRepeatedScalar;
}

// The path of the last of `line`, in which each node holds the next.
std::string path_along(const std::vector<const Node*>& line) {
  std::string path;
  std::vector<Child> below;
  for (const Node* node : line) {
    const auto child = std::ranges::find(below, *node, &Child::node);
    // An object's state is no step of a path.
    if (child == below.end() && node != line.front()) continue;
    if (child != below.end()) path = join_path(path, child->name);
    below = children(*node);
  }
  return path;
}

}  // namespace

std::vector<SourcePtr> Pickler::dump(const Node& root, const TensorSaver& save_tensor) {
  Pickler pickler(save_tensor);
  pickler.op(Op::protocol).out_ += '\2';
  try {
    pickler.save(root).op(Op::stop);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::limit) throw;
    throw error.at_path(path_along(pickler.ancestors_));
  }
  pickler.parts_.push_back(own(std::move(pickler.out_)));
  return std::move(pickler.parts_);
}

Pickler& Pickler::save(const Node& node) {
  if (node.is(Kind::cycle)) {
    const Node target = node.target();
    const std::size_t depth = ancestors_.size();
    try {
      return save(target);
    } catch (const Error&) {
      ancestors_.resize(depth);
      throw;
    }
  }
  const bool is_remembered = is_worth_remembering(node);
  if (is_remembered && recall(node)) return *this;
  require_depth(ancestors_.size());
  ancestors_.push_back(&node);
  if (node.is_scalar()) {
    save_scalar(node);
    if (is_remembered) remember(node);
  } else {
    save_container(node);
  }
  ancestors_.pop_back();
  return *this;
}

void Pickler::save_scalar(const Node& node) {
  switch (node.kind()) {
    case Kind::boolean: boolean(node.as_bool()); break;
    case Kind::integer: integer(node.as_integer()); break;
    case Kind::big_integer:
      with_u8_or_u32(Op::long1, Op::long4, node.as_bytes().size());
      out_ += node.as_bytes();
      break;
    case Kind::real:
      append_value(op(Op::real).out_,
                   __builtin_bswap64(std::bit_cast<std::uint64_t>(node.as_real())));
      break;
    case Kind::text:
      if (!is_python_text(node.as_text())) {
        fail(ErrorKind::unsupported,
             "the text {} is not UTF-8, so Python could not load it; leave it out with --exclude",
             repr(node));
      }
      text(node.as_text());
      break;
    case Kind::bytes: spell_bytes(node.as_bytes()); break;
    default: op(Op::none);
  }
}

void Pickler::save_container(const Node& node) {
  switch (node.kind()) {
    case Kind::list:
      op(Op::empty_list).remember(node);
      save_items(node.items(), Op::append_many);
      break;
    case Kind::tuple:
      if (node.items().empty()) {
        op(Op::empty_tuple);
      } else {
        save_items(node.items(), Op::tuple);
        remember(node);
      }
      break;
    case Kind::set:
      begin_call("builtins", "set").op(Op::empty_list).save_items(node.items(), Op::append_many);
      end_call().remember(node);
      break;
    case Kind::map:
      if (node.map().type.is(Kind::null)) {
        op(Op::empty_dict).remember(node);
        save_entries(node.map());
      } else {
        save_instance(node, node.map().type.object());
      }
      break;
    case Kind::object: save_instance(node, node.object()); break;
    default: save_tensor_(*this, node.tensor()); remember(node);
  }
}

void Pickler::save_items(const std::vector<Node>& items, Op add) {
  if (items.empty()) return;
  op(Op::mark);
  for (const Node& item : items) save(item);
  op(add);
}

void Pickler::save_entries(const Map& map) {
  if (map.empty()) return;
  op(Op::mark);
  for (const auto& [key, value] : map) save(key).save(value);
  op(Op::set_items);
}

// `node` is `object`, or a map whose type it is.
void Pickler::save_instance(const Node& node, const Object& object) {
  if (object.callable.is(Kind::null)) {
    save_reference(object);
  } else {
    save(object.callable);
  }
  if (object.form == Object::Form::reference) return;
  if (object.arguments.is(Kind::null)) {
    op(Op::empty_tuple);
  } else {
    save(object.arguments);
  }
  if (object.form == Object::Form::call) {
    op(Op::reduce);
  } else if (object.keywords.is(Kind::null)) {
    op(Op::new_object);
  } else {
    save(object.keywords).op(Op::new_object_with_keywords);
  }
  if (!remember(node)) return;
  save_items(object.items, Op::append_many);
  if (node.is(Kind::map)) save_entries(node.map());
  if (!object.state.is(Kind::null)) save(object.state).op(Op::build);
}

// Protocol 2 has no dotted names.
void Pickler::save_reference(const Object& object) {
  if (object.module.find('\n') != std::string::npos ||
      object.name.find('\n') != std::string::npos) {
    fail(ErrorKind::unsupported,
         "a class has a line break in its name; leave it out with --exclude");
  }
  std::string_view rest = object.name;
  for (auto dots = std::ranges::count(rest, '.'); dots > 0; --dots) {
    begin_call("builtins", "getattr");
  }
  std::size_t dot = rest.find('.');
  global(object.module, rest.substr(0, dot));
  while (dot != rest.npos) {
    rest.remove_prefix(dot + 1);
    dot = rest.find('.');
    text(rest.substr(0, dot)).end_call();
  }
}

Pickler& Pickler::op(Op op) {
  out_ += static_cast<char>(op);
  return *this;
}

Pickler& Pickler::integer(std::int64_t value) {
  if (std::in_range<std::uint8_t>(value)) {
    append_value<std::uint8_t>(op(Op::unsigned1).out_, value);
  } else if (std::in_range<std::uint16_t>(value)) {
    append_value<std::uint16_t>(op(Op::unsigned2).out_, value);
  } else if (std::in_range<std::int32_t>(value)) {
    append_value<std::int32_t>(op(Op::signed4).out_, value);
  } else {
    with_u8_or_u32(Op::long1, Op::long4, sizeof value);
    append_value(out_, value);
  }
  return *this;
}

Pickler& Pickler::text(std::string_view text) {
  with_u32_or_u64(Op::text4, Op::text8, text.size());
  out_ += text;
  return *this;
}

void Pickler::spell_bytes(std::string_view bytes) {
  begin_call("_codecs", "encode").text(latin1_to_utf8(bytes)).text("latin1").end_call();
}

Pickler& Pickler::bytes(const SourcePtr& bytes) {
  if (spelled_bytes_ + bytes->size() <= kMostSpelledArrayBytes) {
    spelled_bytes_ += bytes->size();
    spell_bytes(bytes->read_all());
  } else {
    with_u32_or_u64(Op::bytes4, Op::bytes8, bytes->size());
    parts_.push_back(own(std::exchange(out_, {})));
    parts_.push_back(bytes);
  }
  return *this;
}

Pickler& Pickler::counts(const Shape& counts) {
  op(Op::mark);
  for (const std::uint64_t count : counts) save(count);
  return op(Op::tuple);
}

Pickler& Pickler::global(std::string_view module, std::string_view name) {
  global_.assign(module).append(1, '\n').append(name).append(1, '\n');
  const auto [known, is_new] = globals_.try_emplace(global_, slots_);
  if (is_new) {
    op(Op::global).out_ += global_;
    with_u8_or_u32(Op::put1, Op::put4, slots_++);
  } else {
    with_u8_or_u32(Op::get1, Op::get4, known->second);
  }
  return *this;
}

Pickler& Pickler::begin_call(std::string_view module, std::string_view name) {
  return global(module, name).op(Op::mark);
}

void Pickler::with_u32_or_u64(Op narrow, Op wide, std::uint64_t operand) {
  if (std::in_range<std::uint32_t>(operand)) {
    append_value<std::uint32_t>(op(narrow).out_, operand);
  } else {
    append_value(op(wide).out_, operand);
  }
}

void Pickler::with_u8_or_u32(Op narrow, Op wide, std::uint32_t operand) {
  if (std::in_range<std::uint8_t>(operand)) {
    append_value<std::uint8_t>(op(narrow).out_, operand);
  } else {
    append_value(op(wide).out_, operand);
  }
}

bool Pickler::recall(const Node& node) {
  const auto known = memo_.find(node.identity());
  if (known != memo_.end()) with_u8_or_u32(Op::get1, Op::get4, known->second);
  return known != memo_.end();
}

// If a cycle led back to `node` while its parts were written, it has been made already. That one
// then takes the place of this one, and the result is false.
bool Pickler::remember(const Node& node) {
  if (!memo_.try_emplace(node.identity(), slots_).second) {
    op(Op::pop).recall(node);
    return false;
  }
  with_u8_or_u32(Op::put1, Op::put4, slots_++);
  return true;
}

}  // namespace ckpt::formats::pickle
