#include "formats/pickle/unpickler.h"

#include <bit>
#include <unordered_map>

#include "core/bytes.h"
#include "core/fail.h"
#include "core/limits.h"
#include "formats/pickle/builtins.h"
#include "formats/pickle/scanner.h"
#include "formats/pickle/stack.h"
#include "formats/pickle/text.h"

namespace ckpt::formats::pickle {
namespace {

constexpr std::uint64_t kNewestProtocol = 5;
constexpr std::uint64_t kLongestEagerBytes = 4096;
constexpr std::size_t kLongestName = 1024;
// Calls copy their arguments, which the memo can hand out again and again.
constexpr std::uint64_t kCopiesPerByte = 16;

// While a pickle is read, long bytes are a tensor whose attributes are `true`.
Node unread_bytes(const SourcePtr& bytes) {
  return Tensor{DType::uint8, {bytes->size()}, bytes, true};
}
bool is_unread_bytes(const Node& node) {
  return node.is(Kind::tensor) && node.tensor().attributes.is(Kind::boolean);
}

std::uint64_t cost_of_copying(const Node& node) {
  if (node.is(Kind::text)) return node.as_text().size();
  if (node.is(Kind::bytes)) return node.as_bytes().size();
  if (node.is(Kind::map)) return node.map().size();
  if (node.has_items()) return node.items().size();
  return is_unread_bytes(node) ? node.tensor().shape[0] : 0;
}

// Puts in their place the bytes that no dialect took.
class BytesReader {
 public:
  void operator()(Node& node) {
    if (!is_unread_bytes(node)) return;
    const auto [known, is_new] = read_.try_emplace(node.tensor().source);
    if (is_new) known->second = Node::bytes(known->first->read_all());
    node = known->second;
  }

 private:
  std::unordered_map<SourcePtr, Node> read_;
};

Node make_frozenset(std::vector<Node> items) {
  return make_call("builtins", "frozenset", {Node::list(std::move(items))});
}

class Machine {
 public:
  Machine(const SourcePtr& source, std::uint64_t start, Dialect& dialect)
      : source_(source), scanner_(*source, start), dialect_(dialect) {}

  std::uint64_t position() const { return scanner_.position(); }

  Node run() {
    survey();
    for (Instruction next = scanner_.next(); next.op != Op::stop; next = scanner_.next()) {
      execute(next);
    }
    return has_unread_bytes_ ? stack_.seal(BytesReader()) : stack_.seal({});
  }

 private:
  // Python puts every value in the memo and asks for few of them again. Only those get a slot.
  void survey() {
    Scanner ahead = scanner_;
    std::uint64_t count = 0;
    for (Instruction next = ahead.next(); next.op != Op::stop; next = ahead.next()) {
      if (next.op == Op::get1 || next.op == Op::get4) stack_.announce(next.number);
      if (++count > limits::kNodes) {
        fail(ErrorKind::limit, "its pickle has more than {} instructions", limits::kNodes);
      }
    }
    copies_left_ = kCopiesPerByte * (ahead.position() - position() + kLongestName);
  }

  void execute(const Instruction& instruction) {
    const std::uint64_t number = instruction.number;
    switch (instruction.op) {
      case Op::protocol: set_protocol(number); break;
      case Op::frame: break;
      case Op::mark: stack_.mark(); break;
      case Op::pop: stack_.pop(); break;
      case Op::pop_mark: stack_.pop_to_mark(); break;
      case Op::duplicate: stack_.duplicate(); break;
      case Op::put1:
      case Op::put4: stack_.put(number); break;
      case Op::memoize: stack_.put_next(); break;
      case Op::get1:
      case Op::get4: stack_.get(number); break;

      case Op::empty_tuple: collect(stack_.size(), Node::tuple); break;
      case Op::single: collect(stack_.last(1), Node::tuple); break;
      case Op::pair: collect(stack_.last(2), Node::tuple); break;
      case Op::triple: collect(stack_.last(3), Node::tuple); break;
      case Op::tuple: collect(stack_.take_mark(), Node::tuple); break;
      case Op::empty_list: collect(stack_.size(), Node::list); break;
      case Op::list: collect(stack_.take_mark(), Node::list); break;
      case Op::empty_set: collect(stack_.size(), Node::set); break;
      case Op::frozenset: collect(stack_.take_mark(), make_frozenset); break;
      case Op::empty_dict: stack_.push(Map()); break;
      case Op::dict: make_dict(stack_.take_mark()); break;
      case Op::append: append(stack_.last(1), Kind::list); break;
      case Op::append_many: append(stack_.take_mark(), Kind::list); break;
      case Op::add_items: append(stack_.take_mark(), Kind::set); break;
      case Op::set_item: set_items(stack_.last(2)); break;
      case Op::set_items: set_items(stack_.take_mark()); break;

      case Op::global: push_global(scanner_.payload(instruction)); break;
      case Op::stack_global: stack_global(stack_.last(2)); break;
      case Op::reduce: reduce(stack_.last(2)); break;
      case Op::new_object: instantiate(stack_.last(2), Object::Form::instance); break;
      case Op::new_object_with_keywords: instantiate(stack_.last(3), Object::Form::instance); break;
      case Op::old_object: make_old_object(stack_.take_mark()); break;
      case Op::build: build(stack_.last(1)); break;
      case Op::persistent: look_up(stack_.last(1)); break;
      default: stack_.push(literal(instruction));
    }
  }

  Node literal(const Instruction& instruction) {
    switch (instruction.op) {
      case Op::none: return {};
      case Op::yes: return true;
      case Op::no: return false;
      case Op::real: return std::bit_cast<double>(__builtin_bswap64(instruction.number));
      case Op::unsigned1:
      case Op::unsigned2: return instruction.number;
      case Op::signed4: return static_cast<std::int32_t>(instruction.number);
      case Op::long1:
      case Op::long4: return Node::big_integer(scanner_.payload(instruction));
      case Op::decimal:
      case Op::long_decimal: return parse_decimal(scanner_.payload(instruction));
      case Op::old_string1:
      case Op::old_string4: {
        std::string string = scanner_.payload(instruction);
        return is_python_text(string) ? Node(std::move(string)) : Node::bytes(std::move(string));
      }
      case Op::bytes1:
      case Op::bytes4:
      case Op::bytes8: return bytes(instruction);
      case Op::bytearray8: return make_call("builtins", "bytearray", {bytes(instruction)});
      default: return scanner_.payload(instruction);
    }
  }

  Node bytes(const Instruction& instruction) {
    if (instruction.number <= kLongestEagerBytes) return Node::bytes(scanner_.payload(instruction));
    has_unread_bytes_ = true;
    return unread_bytes(slice(source_, instruction.payload_offset, instruction.number));
  }

  void set_protocol(std::uint64_t protocol) {
    if (protocol > kNewestProtocol) {
      fail(ErrorKind::unsupported, "uses pickle protocol {}; save it with pickle_protocol=2",
           protocol);
    }
    has_old_names_ = protocol < 3;
  }

  void collect(std::size_t start, Node (*make)(std::vector<Node>)) {
    stack_.yield(start, make(stack_.take(start)));
  }

  void append(std::size_t start, Kind kind) {
    Node& node = stack_.target(start);
    if (!node.is(kind) && !node.is(Kind::object)) malformed("it appends to what takes no items");
    std::vector<Node>& items = node.is(kind) ? node.items() : node.object().items;
    for (Node& item : stack_.take(start)) items.push_back(std::move(item));
    stack_.absorb(start);
  }

  void add_entries(std::size_t start, Map& map) const {
    if ((stack_.size() - start) % 2 != 0) malformed("a key has no value");
    for (std::size_t i = start; i < stack_.size(); i += 2) map.set(stack_[i], stack_[i + 1]);
  }

  void make_dict(std::size_t start) {
    Map map;
    add_entries(start, map);
    stack_.yield(start, std::move(map));
  }

  void set_items(std::size_t start) {
    Node& node = stack_.target(start);
    if (node.is(Kind::object)) {
      Map subclass;
      subclass.type = node.object();
      stack_.replace_target(start, std::move(subclass));
    }
    add_entries(start, node.map());
    stack_.absorb(start);
  }

  void look_up(std::size_t start) { stack_.yield(start, dialect_.persistent(stack_[start]), true); }

  Node reference(std::string module, std::string name) const {
    return has_old_names_ ? make_old_reference(std::move(module), std::move(name))
                          : make_reference(std::move(module), std::move(name));
  }

  void push_global(const std::string& lines) {
    const std::size_t split = lines.find('\n');
    stack_.push(reference(lines.substr(0, split), lines.substr(split + 1)));
  }

  void stack_global(std::size_t start) {
    charge_for(stack_[start]);
    charge_for(stack_[start + 1]);
    stack_.yield(start, reference(stack_[start].as_text(), stack_[start + 1].as_text()));
  }

  // The callable's name, if it has one. Every use copies that.
  static const Object* named(const Node& callable) {
    if (!callable.is(Kind::object) || callable.object().form != Object::Form::reference) return {};
    const Object& function = callable.object();
    if (function.module.size() + function.name.size() > kLongestName) {
      fail(ErrorKind::limit, "its pickle calls a name of more than {} bytes", kLongestName);
    }
    return &function;
  }

  void charge_for(const Node& node) {
    if (__builtin_sub_overflow(copies_left_, cost_of_copying(node), &copies_left_)) {
      fail(ErrorKind::limit, "its pickle copies values to more than {} times its own size",
           kCopiesPerByte);
    }
  }

  void reduce(std::size_t start) {
    const Node& arguments = stack_[start + 1];
    const Object* function = named(stack_[start]);
    std::optional<Node> value;
    if (function && arguments.is(Kind::tuple)) {
      value = call_builtin(*function, arguments);
      if (!value) value = dialect_.call(*function, arguments);
    }
    if (!value) {
      instantiate(start, Object::Form::call);
      return;
    }
    for (const Node& argument : arguments.items()) charge_for(argument);
    if (value->is(Kind::object)) named(*value);
    stack_.yield(start, std::move(*value), true);
  }

  void instantiate(std::size_t start, Object::Form form) {
    Object object;
    if (const Object* function = named(stack_[start])) {
      object = *function;
    } else {
      object.callable = stack_[start];
    }
    object.form = form;
    object.arguments = stack_[start + 1];
    if (!object.arguments.is(Kind::tuple)) malformed("a call's arguments are not a tuple");
    if (start + 2 < stack_.size()) object.keywords = stack_[start + 2];
    stack_.yield(start, std::move(object));
  }

  // An instance of a class of Python 2's old kind, which is called only if there are arguments.
  void make_old_object(std::size_t start) {
    if (start == stack_.size()) malformed("an instruction lacks operands");
    const bool is_called = stack_.size() > start + 1;
    collect(start + 1, Node::tuple);
    instantiate(start, is_called ? Object::Form::call : Object::Form::instance);
  }

  void build(std::size_t start) {
    Node& node = stack_.target(start);
    Object& object = (node.is(Kind::map) ? node.map().type : node).object();
    const Node& state = stack_[start];
    // Python repeats itself for an object that its own arguments lead back to.
    if (!object.state.is(Kind::null) && object.state != state) {
      malformed("it gives an object two states");
    }
    std::optional<Node> built =
        node.is(Kind::object) ? dialect_.build(object, state) : std::nullopt;
    if (built) {
      stack_.replace_target(start, std::move(*built));
    } else {
      object.state = state;
    }
    stack_.absorb(start);
  }

  const SourcePtr& source_;
  Scanner scanner_;
  Dialect& dialect_;
  Stack stack_;
  std::uint64_t copies_left_ = 0;
  bool has_old_names_ = true, has_unread_bytes_ = false;
};

}  // namespace

Node Dialect::persistent(const Node&) {
  fail(ErrorKind::unsupported,
       "is a pickle whose data is stored elsewhere; if it came out of a .pt file, open that");
}

Node load(const SourcePtr& source, std::uint64_t& position, Dialect& dialect) {
  Machine machine(source, position, dialect);
  Node root = expecting_structure("its pickle", [&] { return machine.run(); });
  position = machine.position();
  return root;
}

bool is_whole_pickle(const Source& source) {
  Scanner scanner(source, 0);
  const std::optional<Error> damage = damage_in([&] {
    while (scanner.next().op != Op::stop) continue;
  });
  return !damage && scanner.position() == source.size();
}

SourcePtr bytes_in(const Node& node) {
  const bool is_bytearray = is_named(node, "builtins", "bytearray");
  const Node* bytes = is_bytearray ? node.object().arguments.find(0) : &node;
  if (!bytes) return own({});
  if (is_unread_bytes(*bytes)) return bytes->tensor().source;
  if (!bytes->is(Kind::bytes) && !bytes->is(Kind::text)) return nullptr;
  return borrow(bytes_of(bytes->is(Kind::text) ? bytes->as_text() : bytes->as_bytes()),
                std::make_shared<Node>(*bytes));
}

}  // namespace ckpt::formats::pickle
