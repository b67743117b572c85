#include <ckpt/json.h>

#include <cmath>
#include <random>

#include "core/bytes.h"
#include "core/graph.h"
#include "io/file.h"
#include "support/support.h"

namespace ckpt::test {
namespace {

std::vector<std::string> paths_in(const Node& root) {
  std::vector<std::string> paths;
  walk(root, [&](const std::string& path, const Node&) {
    paths.push_back(path);
    return true;
  });
  return paths;
}

TEST(Paths, TellEveryKeyApartAndLeadBackToIt) {
  const Node tree = Map{{"0", 1}, {0, 2}, {"a/b~", Node::list({3})}, {"", 4}, {Node(), 5}};
  const std::vector<std::string> expected{"", "\"0\"", "0", "a~1b~0", "a~1b~0/0", "\"\"", "None"};
  EXPECT_EQ(paths_in(tree), expected);
  EXPECT_EQ(find_path(tree, "\"0\""), Node(1));
  EXPECT_EQ(find_path(tree, "0"), Node(2));
  EXPECT_EQ(find_path(tree, "a~1b~0/0"), Node(3));
  EXPECT_EQ(find_path(tree, "a/b"), std::nullopt);
}

TEST(Paths, ReachIntoObjects) {
  const Node object =
      Object{.form = Object::Form::call, .arguments = Node::tuple({1}), .state = Map{{"lr", 0.1}}};
  EXPECT_EQ(paths_in(object), (std::vector<std::string>{"", "lr", "~arguments", "~arguments/0"}));
}

TEST(Map, KeepsOrderAndFindsKeysAtAnySize) {
  Map map;
  for (int i = 0; i < 1000; ++i) map.set(i % 2 == 0 ? Node(i) : Node(std::to_string(i)), i);
  map.set(0, "again");
  EXPECT_TRUE(map.erase("1"));
  EXPECT_EQ(map.size(), 999U);
  EXPECT_EQ(map.begin()->value, Node("again"));
  EXPECT_EQ(*map.find("999"), Node(999));
  EXPECT_EQ(map.find(999), nullptr);
}

TEST(Node, HoldsIntegersOfAnySize) {
  EXPECT_EQ(Node::big_integer(std::string(20, '\xff')), Node(-1));
  EXPECT_EQ(repr(Node(~std::uint64_t{0})), "18446744073709551615");
  EXPECT_EQ(repr(Node::big_integer(std::string(8, '\0') + '\xff')), "-18446744073709551616");
}

TEST(Node, RefusesBytesThatDoNotFitTheShape) {
  EXPECT_TRUE(
      fails_with(ErrorKind::mismatch, "takes 8 bytes", [] { float_tensor({1}, Shape{2}); }));
  EXPECT_TRUE(fails_with(ErrorKind::limit, "too large",
                         [] { float_tensor({}, Shape{1ULL << 32, 1ULL << 32}); }));
}

TEST(Graph, TurnsCyclesIntoLeavesThatDoNotLeak) {
  std::weak_ptr<const Source> witness;
  {
    Graph graph;
    Node list = graph.add(Node::list({float_tensor({1})}));
    list.items().push_back(list);
    witness = list[0].tensor().source;
    EXPECT_EQ(graph.seal(list)[1].target(), list);
  }
  EXPECT_TRUE(witness.expired());
}

TEST(Text, FromFilesStaysText) {
  EXPECT_EQ(printable("é\x1b[2J\n\xff\xc2\x9b"), "é\\x1b[2J\\x0a\\xff\\u009b");
  EXPECT_EQ(to_json(Map{{"\xff\"", NAN}, {1, Node::list({true, 2.0})}}),
            R"({"\ufffd\"":null,"1":[true,2.0]})");
}

TEST(Json, ReadsWhatPythonAndWindowsWrite) {
  const Node parsed =
      parse_json("\xef\xbb\xbf{\"a\": NaN,\r\n \"b\": [-Infinity, \"NaN \\\" NaN\"]}");
  EXPECT_TRUE(std::isnan(parsed["a"].as_real()));
  EXPECT_EQ(parsed["b"][0].as_real(), -INFINITY);
  EXPECT_EQ(parsed["b"][1].as_text(), "NaN \" NaN");
  EXPECT_EQ(parse_json("[NaN,18446744073709551616]")[1],
            Node::big_integer(std::string(8, 0) + '\1'));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "JSON", [] { parse_json(R"(["\udc80"])"); }));
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "JSON", [] { parse_json("{\"a\": "); }));
}

std::string gathered_slowly(const std::string& storage, std::size_t width, std::uint64_t offset,
                            std::span<const Axis> axes) {
  if (axes.empty()) return storage.substr(offset * width, width);
  std::string bytes;
  for (std::uint64_t i = 0; i < axes[0].size; ++i) {
    bytes += gathered_slowly(storage, width, offset + i * axes[0].stride, axes.subspan(1));
  }
  return bytes;
}

TEST(Strided, GivesAnyRangeOfAnyViewFromMemoryAndFromFiles) {
  const ScratchDirectory directory;
  const std::string storage = random_bytes(4 << 20, 1);
  write_bytes(directory / "storage", storage);
  const SourcePtr file = io::file_source(io::File::open(directory / "storage"));
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const std::size_t width = 1 << trial % 5;
    std::vector<Axis> axes(random() % 4);
    for (Axis& axis : axes) axis = {1 + random() % 20, random() % (1 << random() % 13)};
    const std::string expected = gathered_slowly(storage, width, 3, axes);
    const SourcePtr view =
        strided(trial % 2 == 0 ? file : borrow(bytes_of(storage)), width, 3, axes);
    ASSERT_TRUE(view->read_all() == expected) << trial;
    const std::size_t offset = random() % expected.size();
    std::string part(random() % (expected.size() - offset), '\0');
    view->read(offset, mutable_bytes_of(part));
    ASSERT_TRUE(part == expected.substr(offset, part.size())) << trial;
  }
}

TEST(Strided, TransposesElementsOfEveryWidthInAnyShape) {
  const std::string storage = random_bytes(1 << 20, 2);
  std::mt19937 random(2);
  for (int trial = 0; trial < 100; ++trial) {
    const std::size_t width = 1 << trial % 5;
    const std::uint64_t rows = 1 + random() % 100, columns = 1 + random() % 100;
    const std::array<Axis, 2> axes{{{rows, 1}, {columns, rows + random() % 3}}};
    ASSERT_TRUE(strided(borrow(bytes_of(storage)), width, 1, axes)->read_all() ==
                gathered_slowly(storage, width, 1, axes))
        << trial;
  }
}

TEST(Strided, TransposesAMatrixLargerThanItsCache) {
  constexpr std::uint64_t kRows = 3001, kColumns = 3500;
  std::vector<std::uint32_t> values(kRows * kColumns);
  std::iota(values.begin(), values.end(), 0);
  const ScratchDirectory directory;
  write_bytes(directory / "matrix", text_of(std::as_bytes(std::span(values))));
  const SourcePtr view = strided(io::file_source(io::File::open(directory / "matrix")), 4, 0,
                                 std::array<Axis, 2>{{{kColumns, 1}, {kRows, kColumns}}});
  read_into(std::array{Transfer{view, std::as_writable_bytes(std::span(values))}}, {.threads = 3});
  for (std::size_t i = 0; i < values.size(); i += 97) {
    ASSERT_EQ(values[i], i % kRows * kColumns + i / kRows) << i;
  }
}

TEST(Strided, RefusesAViewThatLeavesItsStorage) {
  for (const Axis axis : {Axis{3, 2}, Axis{2, 1ULL << 62}}) {
    EXPECT_TRUE(fails_with(ErrorKind::corrupt, "a tensor",
                           [&] { strided(own(std::string(16, 0)), 4, 0, std::array{axis}); }));
  }
}

}  // namespace
}  // namespace ckpt::test
