#include "formats/pickle/builtins.h"

#include <algorithm>

#include "formats/pickle/text.h"

namespace ckpt::formats::pickle {
namespace {

struct Renaming {
  std::string_view old_name, module, name;
};

// Python renames the rest of its library again when it loads what we write.
constexpr auto kRenamedBuiltins = std::to_array<Renaming>({
    {"basestring", "builtins", "str"},
    {"intern", "sys", "intern"},
    {"long", "builtins", "int"},
    {"reduce", "functools", "reduce"},
    {"unichr", "builtins", "chr"},
    {"unicode", "builtins", "str"},
    {"xrange", "builtins", "range"},
});

bool is_reference(const Node& node) {
  return node.is(Kind::object) && node.object().form == Object::Form::reference;
}

std::optional<Node> call_collection(const std::string& name, const std::vector<Node>& arguments) {
  Map map;
  if (name == "defaultdict" && arguments.size() <= 1) {
    map.type = make_call("collections", name, arguments);
    return map;
  }
  if ((name != "OrderedDict" && name != "Counter") || arguments.size() > 1) return std::nullopt;
  if (!arguments.empty() && arguments[0].is(Kind::map)) {
    map = arguments[0].map();
  } else if (!arguments.empty()) {
    if (name == "Counter" || !arguments[0].has_items()) return std::nullopt;
    for (const Node& pair : arguments[0].items()) map.set(pair[0], pair[1]);
  }
  map.type = make_call("collections", name);
  return map;
}

std::optional<Node> call_in_builtins(const std::string& name, const std::vector<Node>& arguments) {
  if (name == "bytes" && arguments.empty()) return Node::bytes({});
  if (name == "set" && arguments.size() == 1 && arguments[0].has_items()) {
    return Node::set(arguments[0].items());
  }
  if (name == "getattr" && arguments.size() == 2 && is_reference(arguments[0]) &&
      arguments[1].is(Kind::text)) {
    const Object& outer = arguments[0].object();
    return make_reference(outer.module, outer.name + '.' + arguments[1].as_text());
  }
  return std::nullopt;
}

}  // namespace

Node make_reference(std::string module, std::string name) {
  return Object{.module = std::move(module), .name = std::move(name)};
}

Node make_call(std::string module, std::string name, std::vector<Node> arguments) {
  return Object{.form = Object::Form::call,
                .module = std::move(module),
                .name = std::move(name),
                .arguments = Node::tuple(std::move(arguments))};
}

Node make_old_reference(std::string module, std::string name) {
  if (module == "copy_reg") return make_reference("copyreg", std::move(name));
  if (module != "__builtin__") return make_reference(std::move(module), std::move(name));
  const auto* renamed = std::ranges::find(kRenamedBuiltins, name, &Renaming::old_name);
  if (renamed == kRenamedBuiltins.end()) return make_reference("builtins", std::move(name));
  return make_reference(std::string(renamed->module), std::string(renamed->name));
}

std::optional<Node> call_builtin(const Object& function, const Node& arguments) {
  const std::vector<Node>& items = arguments.items();
  if (function.module == "collections") return call_collection(function.name, items);
  if (function.module == "builtins") return call_in_builtins(function.name, items);
  if (is_named(function, "_codecs", "encode") && items.size() == 2 && items[0].is(Kind::text) &&
      items[1] == Node("latin1")) {
    if (auto bytes = utf8_to_latin1(items[0].as_text())) return Node::bytes(std::move(*bytes));
  }
  if (is_named(function, "copyreg", "_reconstructor") && items.size() == 3 &&
      is_reference(items[0]) && is_named(items[1], "builtins", "object")) {
    Object instance = items[0].object();
    instance.form = Object::Form::instance;
    instance.arguments = Node::tuple();
    return instance;
  }
  return std::nullopt;
}

}  // namespace ckpt::formats::pickle
