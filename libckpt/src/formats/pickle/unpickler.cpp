#include "formats/pickle/unpickler.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "core/bytes.h"
#include "core/fail.h"
#include "core/graph.h"
#include "core/limits.h"
#include "formats/pickle/builtins.h"
#include "formats/pickle/scanner.h"
#include "formats/pickle/text.h"

namespace ckpt::formats::pickle {
namespace {

constexpr std::uint64_t kNewestProtocol = 5;
constexpr std::uint64_t kLongestEagerBytes = 4096;
constexpr std::size_t kLongestName = 1024;
constexpr unsigned kLongestLooseChain = 32;
// Calls copy their arguments, which the memo can hand out again and again.
constexpr std::uint64_t kCopiesPerByte = 16;

// While a pickle is read, long bytes are a tensor whose attributes are `true`.
Node unread_bytes(SourcePtr bytes) { return Tensor{DType::uint8, {bytes->size()}, bytes, true}; }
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

[[noreturn]] void malformed(std::string_view what) { fail(ErrorKind::mismatch, "{}", what); }

struct Value {
  Node node;
  // The longest chain of containers from here down that the graph does not hold. Most containers
  // are arguments that die at once, so it gets only enough to break cycles and deep nesting.
  unsigned loose = 0;
  // Whether anything but the stack may hold it. Only such a value can become part of a cycle.
  bool is_shared = false;
};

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
    if (stack_.size() != 1 || !marks_.empty()) malformed("it does not end with one value");
    Node root = stack_[0].node;
    if (!replacements_.empty() || has_unread_bytes_) settle(root);
    return graph_.seal(std::move(root));
  }

 private:
  // Python puts every value in the memo and asks for few of them again. Only those get a slot.
  void survey() {
    Scanner ahead = scanner_;
    std::uint64_t count = 0;
    for (Instruction next = ahead.next(); next.op != Op::stop; next = ahead.next()) {
      if (next.op == Op::get1 || next.op == Op::get4) memo_.try_emplace(next.number);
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
      case Op::mark: marks_.push_back(stack_.size()); break;
      case Op::pop: stack_.resize(stack_.size() == floor() ? take_mark() : last(1)); break;
      case Op::pop_mark: stack_.resize(take_mark()); break;
      case Op::duplicate: stack_.push_back(share_top()); break;
      case Op::put1:
      case Op::put4: put(number); break;
      case Op::memoize: put(puts_); break;
      case Op::get1:
      case Op::get4: get(number); break;

      case Op::empty_tuple: collect(stack_.size(), Node::tuple); break;
      case Op::single: collect(last(1), Node::tuple); break;
      case Op::pair: collect(last(2), Node::tuple); break;
      case Op::triple: collect(last(3), Node::tuple); break;
      case Op::tuple: collect(take_mark(), Node::tuple); break;
      case Op::empty_list: collect(stack_.size(), Node::list); break;
      case Op::list: collect(take_mark(), Node::list); break;
      case Op::empty_set: collect(stack_.size(), Node::set); break;
      case Op::frozenset: collect(take_mark(), make_frozenset); break;
      case Op::empty_dict: stack_.push_back({Map()}); break;
      case Op::dict: make_dict(take_mark()); break;
      case Op::append: append(last(1), Kind::list); break;
      case Op::append_many: append(take_mark(), Kind::list); break;
      case Op::add_items: append(take_mark(), Kind::set); break;
      case Op::set_item: set_items(last(2)); break;
      case Op::set_items: set_items(take_mark()); break;

      case Op::global: push_global(scanner_.payload(instruction)); break;
      case Op::stack_global: stack_global(last(2)); break;
      case Op::reduce: reduce(last(2)); break;
      case Op::new_object: instantiate(last(2), Object::Form::instance); break;
      case Op::new_object_with_keywords: instantiate(last(3), Object::Form::instance); break;
      case Op::old_object: make_old_object(take_mark()); break;
      case Op::build: build(last(1)); break;
      case Op::persistent: yield(last(1), dialect_.persistent(stack_[last(1)].node), true); break;
      default: stack_.push_back({literal(instruction)});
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

  // An instruction's operands are the stack from some `start` on. These two find that.
  std::size_t last(std::size_t count) const {
    if (stack_.size() - floor() < count) malformed("an instruction lacks operands");
    return stack_.size() - count;
  }
  std::size_t take_mark() {
    if (marks_.empty()) malformed("an instruction lacks its mark");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }
  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }

  // Removes the operands, which `holder` may now hold.
  void absorb(std::size_t start, Value& holder) {
    for (std::size_t i = start; i < stack_.size(); ++i) {
      holder.loose = std::max(holder.loose, stack_[i].loose + 1);
    }
    stack_.resize(start);
    if (holder.loose <= kLongestLooseChain) return;
    graph_.add(holder.node);
    holder.loose = 0;
  }

  // Replaces the operands by what was made of them.
  void yield(std::size_t start, Node result, bool is_shared = false) {
    Value value{std::move(result), 0, is_shared};
    absorb(start, value);
    stack_.push_back(std::move(value));
  }

  // The value below the operands, which is about to be changed.
  Value& target(std::size_t start) {
    if (start <= floor()) malformed("an instruction lacks operands");
    Value& value = stack_[start - 1];
    if (value.node.is(Kind::object) && value.node.object().form == Object::Form::reference) {
      malformed("it changes a class");
    }
    if (value.is_shared) graph_.add(value.node);
    return value;
  }

  // An object may turn out to be a map or a tensor after something has referred to it.
  void replace(Value& object, Node replacement) {
    if (object.is_shared) replacements_[object.node.identity()] = graph_.add(replacement);
    object.node = std::move(replacement);
    ++object.loose;
  }
  void update(Node& node) const {
    if (!node.is(Kind::object)) return;
    const auto found = replacements_.find(node.identity());
    if (found != replacements_.end()) node = found->second;
  }

  Value share_top() {
    Value& top = stack_[last(1)];
    top.is_shared = true;
    return top;
  }

  void put(std::uint64_t slot) {
    if (const auto found = memo_.find(slot); found != memo_.end()) found->second = share_top();
    ++puts_;
  }

  void get(std::uint64_t slot) {
    std::optional<Value>& value = memo_[slot];
    if (!value) malformed("it refers to a value that it does not have");
    update(value->node);
    stack_.push_back(*value);
  }

  static Node make_frozenset(std::vector<Node> items) {
    return make_call("builtins", "frozenset", {Node::list(std::move(items))});
  }

  void collect(std::size_t start, Node (*make)(std::vector<Node>)) {
    std::vector<Node> items;
    items.reserve(stack_.size() - start);
    for (std::size_t i = start; i < stack_.size(); ++i) items.push_back(std::move(stack_[i].node));
    yield(start, make(std::move(items)));
  }

  void append(std::size_t start, Kind kind) {
    Value& value = target(start);
    Node& node = value.node;
    if (!node.is(kind) && !node.is(Kind::object)) malformed("it appends to what takes no items");
    std::vector<Node>& items = node.is(kind) ? node.items() : node.object().items;
    for (std::size_t i = start; i < stack_.size(); ++i) items.push_back(std::move(stack_[i].node));
    absorb(start, value);
  }

  void move_entries(std::size_t start, Map& map) {
    if ((stack_.size() - start) % 2 != 0) malformed("a key has no value");
    for (std::size_t i = start; i < stack_.size(); i += 2) {
      map.set(std::move(stack_[i].node), std::move(stack_[i + 1].node));
    }
  }

  void make_dict(std::size_t start) {
    Map map;
    move_entries(start, map);
    yield(start, std::move(map));
  }

  void set_items(std::size_t start) {
    Value& value = target(start);
    if (value.node.is(Kind::object)) {
      Map subclass;
      subclass.type = value.node.object();
      replace(value, std::move(subclass));
    }
    move_entries(start, value.node.map());
    absorb(start, value);
  }

  Node reference(std::string module, std::string name) const {
    return has_old_names_ ? make_old_reference(std::move(module), std::move(name))
                          : make_reference(std::move(module), std::move(name));
  }

  void push_global(const std::string& lines) {
    const std::size_t split = lines.find('\n');
    stack_.push_back({reference(lines.substr(0, split), lines.substr(split + 1))});
  }

  void stack_global(std::size_t start) {
    charge_for(stack_[start].node);
    charge_for(stack_[start + 1].node);
    yield(start, reference(stack_[start].node.as_text(), stack_[start + 1].node.as_text()));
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
    const Node& arguments = stack_[start + 1].node;
    const Object* function = named(stack_[start].node);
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
    yield(start, std::move(*value), true);
  }

  void instantiate(std::size_t start, Object::Form form) {
    Object object;
    if (const Object* function = named(stack_[start].node)) {
      object = *function;
    } else {
      object.callable = stack_[start].node;
    }
    object.form = form;
    object.arguments = stack_[start + 1].node;
    if (!object.arguments.is(Kind::tuple)) malformed("a call's arguments are not a tuple");
    if (start + 2 < stack_.size()) object.keywords = stack_[start + 2].node;
    yield(start, std::move(object));
  }

  // An instance of a class of Python 2's old kind, which is called only if there are arguments.
  void make_old_object(std::size_t start) {
    if (start == stack_.size()) malformed("an instruction lacks operands");
    const bool is_called = stack_.size() > start + 1;
    collect(start + 1, Node::tuple);
    instantiate(start, is_called ? Object::Form::call : Object::Form::instance);
  }

  void build(std::size_t start) {
    Value& value = target(start);
    Node& node = value.node.is(Kind::map) ? value.node.map().type : value.node;
    const Node& state = stack_[start].node;
    if (!node.object().state.is(Kind::null)) malformed("it sets an object's state twice");
    std::optional<Node> built;
    if (value.node.is(Kind::object)) built = dialect_.build(node.object(), state);
    if (built) {
      replace(value, std::move(*built));
      value.is_shared = true;
    } else {
      node.object().state = state;
    }
    absorb(start, value);
  }

  // Brings early references up to date, and reads the bytes that no dialect took.
  void settle(Node& root) {
    std::unordered_set<const void*> seen;
    std::unordered_map<SourcePtr, Node> read;
    std::vector<Node> pending;
    const auto visit = [&](Node& edge) {
      update(edge);
      if (is_unread_bytes(edge)) {
        const auto [known, is_new] = read.try_emplace(edge.tensor().source);
        if (is_new) known->second = Node::bytes(known->first->read_all());
        edge = known->second;
      }
      if (!edge.is_scalar() && seen.insert(edge.identity()).second) pending.push_back(edge);
    };
    visit(root);
    while (!pending.empty()) {
      Node node = std::move(pending.back());
      pending.pop_back();
      for_each_edge(node, visit);
    }
  }

  const SourcePtr& source_;
  Scanner scanner_;
  Dialect& dialect_;
  Graph graph_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, std::optional<Value>> memo_;
  // By the identity of objects that the graph keeps alive.
  std::unordered_map<const void*, Node> replacements_;
  std::uint64_t puts_ = 0, copies_left_ = 0;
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
  try {
    while (scanner.next().op != Op::stop) continue;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    return false;
  }
  return scanner.position() == source.size();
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
