#include <ckpt/recover.h>

#include <random>

#include "codec/block.h"
#include "container/node_table.h"
#include "container/records.h"
#include "samples.h"

namespace ckpt::test {
namespace {

Node large_tree() {
  Map tree;
  for (unsigned i = 0; i < 6; ++i) tree.set(i, float_tensor(random_floats(32768 * i * 2 + i, i)));
  return tree;
}

TEST(Container, KeepsEveryKindOfNodeAndTheMetadata) {
  const ScratchDirectory directory;
  const Map metadata{{"step", 7}, {"metrics", Map{{"loss", 0.5}}}};
  save({small_tree(), metadata}, directory / "a.ckz");
  const Checkpoint opened = open(directory / "a.ckz");
  EXPECT_TRUE(same_tree(opened.root, small_tree()));
  EXPECT_TRUE(same_tree(opened.metadata, metadata));
  EXPECT_EQ(opened.root[0][0], opened.root[0][1]);
  EXPECT_EQ(directory.names(), std::vector<std::string>{"a.ckz"});
}

TEST(Container, KeepsEveryDType) {
  Map tree;
  for (const DTypeInfo& type : all_dtypes()) {
    Tensor tensor{type.dtype, {3, 101}};
    tensor.source = own(random_bytes(tensor.byte_size(), type.bits));
    tree.set(type.name, tensor);
  }
  EXPECT_TRUE(same_tree(open(own(saved(tree)), "a").root, tree));
}

TEST(Container, KeepsCyclesAndRootsThatAreNoMap) {
  Node list = Node::list({1});
  list.items().push_back(Node::cycle(list));
  const Node opened = open(own(saved(list)), "a").root;
  EXPECT_EQ(opened[1].target(), opened);
  for (const Node& root : {Node(), Node(3), float_tensor({1, 2})}) {
    EXPECT_TRUE(same_tree(open(own(saved(root)), "a").root, root));
  }
}

TEST(Container, StoresTiedTensorsOnce) {
  const Node tensor = float_tensor(random_floats(1000, 1));
  EXPECT_LT(saved(Map{{"a", tensor}, {"b", Tensor(tensor.tensor())}}).size(), 4000U);
}

TEST(Container, GivesTheSameBytesAtAnyThreadCount) {
  const Node tree = large_tree();
  const std::string expected = saved(tree, {.work = {.threads = 1}});
  for (const unsigned threads : {2, 3, 16}) {
    EXPECT_TRUE(saved(tree, {.work = {.threads = threads}}) == expected) << threads;
  }
  EXPECT_TRUE(saved(open(own(expected), "a").root) == expected);
}

TEST(Container, ReadsAnyRange) {
  const std::string bytes = large_tree()[3].tensor().source->read_all();
  const SourcePtr source = open(own(saved(large_tree())), "a").root[3].tensor().source;
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const std::size_t offset = random() % bytes.size();
    std::string part(random() % std::min<std::size_t>(bytes.size() - offset, 1 << (trial % 20)), 0);
    source->read(offset, mutable_bytes_of(part));
    ASSERT_TRUE(part == bytes.substr(offset, part.size()));
  }
}

TEST(Container, ReadsPastTheCachesIntoMemoryOfAnyAlignmentAndStillChecks) {
  const ScratchDirectory directory;
  const Node weights = float_tensor(random_floats(50'001, 1));
  const std::string expected = weights.tensor().source->read_all();
  save({weights}, directory / "a.ckz");
  const auto read = [&](std::size_t misalignment) {
    const SourcePtr source = open(directory / "a.ckz").root.tensor().source;
    const Buffer memory(misalignment + expected.size());
    const MutableBytes out = memory.bytes().subspan(misalignment);
    source->read_past_caches(0, out.first(codec::kBlockSize));
    source->read_past_caches(codec::kBlockSize, out.subspan(codec::kBlockSize));
    return std::string(text_of(out));
  };
  for (const std::size_t misalignment : {0, 4}) EXPECT_TRUE(read(misalignment) == expected);

  std::string bytes = read_bytes(directory / "a.ckz");
  bytes[5000] ^= 1;
  write_bytes(directory / "a.ckz", bytes);
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "checksum", [&] { read(0); }));
}

TEST(Container, KnowsHashesAndNonFiniteValuesWithoutReading) {
  std::vector<float> values = random_floats(100'000, 1);
  const Node fine = float_tensor(values);
  values[70'000] = NAN;
  const Node opened = open(own(saved(Node::list({fine, float_tensor(values)}))), "a").root;
  EXPECT_EQ(opened[0].tensor().source->summary()->finiteness, Finiteness::finite);
  EXPECT_EQ(opened[1].tensor().source->summary()->finiteness, Finiteness::has_nan);
  EXPECT_EQ(content_hash(opened[0].tensor()), content_hash(fine.tensor()));
  EXPECT_NE(content_hash(opened[0].tensor()), content_hash(opened[1].tensor()));
  EXPECT_NE(content_hash(fine.tensor()),
            content_hash({DType::float32, {2, 50'000}, fine.tensor().source}));
}

TEST(Container, NotesOneInfinityOfAnyFloatType) {
  const std::map<DType, std::uint64_t> infinities{{DType::float16, 0xfc00},
                                                  {DType::bfloat16, 0x7f80},
                                                  {DType::float32, 0xff800000},
                                                  {DType::float64, 0x7ff0000000000000},
                                                  {DType::float8_e5m2, 0x7c}};
  for (const auto& [dtype, bits] : infinities) {
    const std::size_t width = info(dtype).bits / 8;
    std::string bytes(1001 * width, '\x11');
    std::memcpy(&bytes[1000 * width], &bits, width);
    const Node opened = open(own(saved(Tensor{dtype, {1001}, own(bytes)})), "a").root;
    EXPECT_EQ(opened.tensor().source->summary()->finiteness, Finiteness::has_infinity)
        << name(dtype);
  }
}

// Zeros, but for each block's number at its start.
class Numbered final : public Source {
 public:
  std::uint64_t size() const override { return (std::uint64_t{4} << 30) + (1 << 20); }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    std::memset(out.data(), 0, out.size());
    store<std::uint32_t>(out.data(), offset >> 17);
  }
};

TEST(Container, HoldsATensorBeyondFourGibibytes) {
  const auto source = std::make_shared<Numbered>();
  const Node opened =
      open(own(saved(Tensor{DType::float32, {source->size() / 4}, source})), "a").root;
  std::array<std::byte, 4> value{};
  opened.tensor().source->read((std::uint64_t{4} << 30) + (1 << 17), value);
  EXPECT_EQ(load<std::uint32_t>(value.data()), 32769U);
}

bool is_reported_damaged(const std::function<Checkpoint()>& opening) {
  try {
    return !verify(opening(), {.threads = 1}).damage.empty();
  } catch (const Error& error) {
    return error.kind() == ErrorKind::corrupt;
  }
}

void expect_detected(const std::string& bytes, std::size_t position) {
  EXPECT_TRUE(is_reported_damaged([&] { return open(own(bytes), "a", {.thorough = true}); }))
      << position;
  EXPECT_TRUE(is_reported_damaged([&] {
    return open(pipe_of(bytes), {.thorough = true, .single_pass = true});
  })) << position;
}

void expect_all_damage_detected(const std::string& bytes) {
  ASSERT_FALSE(is_reported_damaged([&] { return open(own(bytes), "a", {.thorough = true}); }));
  for (std::size_t position = 0; position < bytes.size(); ++position) {
    std::string flipped = bytes;
    flipped[position] ^= static_cast<char>(1 << position % 8);
    expect_detected(flipped, position);
    expect_detected(bytes.substr(0, position), position);
  }
  expect_detected(bytes + '\0', bytes.size());
}

std::string written_in_pieces(const Map& tree) {
  std::string bytes;
  Writer writer(std::make_unique<StringOutput>(bytes));
  for (const auto& [key, value] : tree) writer.add({key}, value);
  writer.commit();
  return bytes;
}

TEST(Damage, EveryFlippedByteAndEveryTruncationIsDetected) {
  expect_all_damage_detected(saved(small_tree()));
}

TEST(Damage, SoItIsInAFileOfSeveralFragments) {
  expect_all_damage_detected(written_in_pieces(
      {{"a", float_tensor(random_floats(50, 1))}, {"step", 1}, {"b", float_tensor({1, 2})}}));
}

TEST(Damage, SoItIsInAFileWithPredictedChunks) {
  const std::vector<float> values = random_floats(2048, 1);
  const std::string bytes = saved(Map{{"a", float_tensor(values)}, {"b", float_tensor(values)}});
  ASSERT_TRUE(container::parse_file_header(bytes).references);
  expect_all_damage_detected(bytes);
}

TEST(Damage, AChunkOfAnotherCheckpointInTheRightPlaceIsDetected) {
  const auto noise = [](unsigned seed) {
    return saved(Tensor{DType::uint8, {400'000}, own(random_bytes(400'000, seed))});
  };
  const std::string ours = noise(1), theirs = noise(2);
  const std::size_t boundary = ours.find("\xccKZRC", 1000);
  expect_detected(theirs.substr(0, boundary) + ours.substr(boundary), boundary);
}

TEST(Damage, VerifyNamesTheDamagedTensorAndTheOthersStillRead) {
  std::string bytes = saved(large_tree());
  bytes[bytes.size() - 5000] ^= 1;
  const Checkpoint opened = open(own(bytes), "a.ckz");
  const Verdict verdict = verify(opened);
  ASSERT_EQ(verdict.damage.size(), 1U);
  EXPECT_TRUE(std::string(verdict.damage[0].what()).starts_with("a.ckz: 5: its data is damaged"));
  EXPECT_TRUE(same_tree(opened.root[4], large_tree()[4]));
}

TEST(Recovery, SavesOnlyRightValuesWhereverTheDamageIs) {
  const ScratchDirectory directory;
  const Node tree = Map{{"a", float_tensor(random_floats(100, 1))},
                        {"b", float_tensor(random_floats(100, 2))},
                        {"step", 3}};
  const std::string bytes = saved(tree);
  for (std::size_t position = 0; position < bytes.size(); position += 13) {
    std::string flipped = bytes;
    flipped[position] ^= 4;
    write_bytes(directory / "damaged", flipped);
    const Recovery recovery = recover(directory / "damaged", directory / "saved");
    const Checkpoint opened = open(directory / "saved");
    EXPECT_LE(recovery.lost.size(), 1U) << position;
    Map expected = tree.map();
    for (const std::string& path : recovery.lost) expected.erase(path);
    EXPECT_TRUE(same_tree(opened.root, expected)) << position;
    EXPECT_EQ(opened.metadata.find(kRecoveredKey) != nullptr, !recovery.lost.empty());
    std::filesystem::remove(directory / "saved");
  }
}

TEST(Recovery, SavesWhatLiesBeforeATruncation) {
  const ScratchDirectory directory;
  const std::string bytes = saved(large_tree());
  write_bytes(directory / "cut", bytes.substr(0, bytes.size() / 2));
  const Recovery recovery = recover(directory / "cut", directory / "saved");
  EXPECT_EQ(recovery.lost, (std::vector<std::string>{"4", "5"}));
  EXPECT_TRUE(recovery.tree_is_whole);
  EXPECT_TRUE(same_tree(open(directory / "saved").root[3], large_tree()[3]));
}

TEST(Writer, BuildsATreePieceByPiece) {
  const ScratchDirectory directory;
  const Node big = large_tree()[2], tied = float_tensor({1, 2, 3});
  Writer writer(directory / "a.ckz", {{"step", 1}});
  writer.add({"model", "a"}, tied);
  writer.begin_tensor({"model", "big"}, DType::float32, big.tensor().shape);
  const std::string bytes = big.tensor().source->read_all();
  Bytes left = bytes_of(bytes);
  for (std::size_t size = 1; !left.empty(); size *= 7) {
    writer.append(left.first(std::min(size, left.size())));
    left = left.subspan(std::min(size, left.size()));
  }
  writer.add({"again", 0}, Tensor(tied.tensor()));
  EXPECT_FALSE(std::filesystem::exists(directory / "a.ckz"));
  writer.commit();
  const Node expected = Map{{"model", Map{{"a", tied}, {"big", big}}}, {"again", Map{{0, tied}}}};
  EXPECT_TRUE(same_tree(open(directory / "a.ckz").root, expected));
  EXPECT_TRUE(verify(directory / "a.ckz").damage.empty());
  EXPECT_TRUE(
      same_tree(open(open_stream(directory / "a.ckz"), {.single_pass = true}).root, expected));
}

TEST(Writer, RefusesMisuseAndPublishesNothingUnlessCommitted) {
  const ScratchDirectory directory;
  {
    Writer writer(directory / "a.ckz");
    writer.add({"a"}, 1);
    EXPECT_TRUE(fails_with(ErrorKind::mismatch, "taken", [&] { writer.add({"a"}, 2); }));
    EXPECT_TRUE(fails_with(ErrorKind::mismatch, "taken", [&] { writer.add({"a", "b"}, 2); }));
    writer.begin_tensor({"t"}, DType::uint8, {4});
    EXPECT_TRUE(
        fails_with(ErrorKind::mismatch, "lacks 4", [&] { writer.append(bytes_of("12345")); }));
    EXPECT_TRUE(fails_with(ErrorKind::mismatch, "lacks 4", [&] { writer.commit(); }));
  }
  EXPECT_TRUE(directory.names().empty());
}

TEST(Reader, GivesTensorsAsTheyArriveAndLetsSomeBeSkipped) {
  const Node tree = Map{{"all", large_tree()}, {"small", small_tree()}};
  Reader reader(pipe_of(saved(tree)));
  std::size_t count = 0;
  while (const auto item = reader.next()) {
    ++count;
    EXPECT_EQ(item->tied_to.has_value(), item->path == "small/model/head.weight");
    if (item->tied_to || item->path == "all/2") continue;
    EXPECT_TRUE(same_tree(item->node, find_path(tree, item->path).value())) << item->path;
  }
  EXPECT_EQ(count, tensors(tree).size());
  EXPECT_TRUE(fails_with(ErrorKind::mismatch, "only once",
                         [&] { reader.root()["all"][1].tensor().source->read_all(); }));
}

TEST(Reader, ReportsATruncatedEnd) {
  const std::string bytes = saved(small_tree());
  Reader reader(pipe_of(bytes.substr(0, bytes.size() - 1)));
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "pipe: is truncated", [&] {
    while (reader.next()) continue;
  }));
}

TEST(Pipe, CanBeReadOutOfOrderBeyondWhatMemoryHolds) {
  const auto noise = [](std::size_t size) {
    return Tensor{DType::uint8, {size}, own(random_bytes(size, 1))};
  };
  const Node tree = Node::list({noise(40 << 20), noise(5)});
  const Checkpoint opened = open(pipe_of(saved(tree)), {.single_pass = true});
  EXPECT_FALSE(opened.root[0].tensor().source->rereadable());
  EXPECT_TRUE(same_tree(opened.root[1], tree[1]));
  EXPECT_TRUE(same_tree(opened.root[0], tree[0]));
  opened.audit();
}

TEST(Limits, AWriterPublishesNothingThatIsPastThemOnlyAsAWhole) {
  Node doubled = 1;
  for (int level = 0; level < 22; ++level) doubled = Node::list({doubled, doubled});
  Map parts{{0, doubled}, {1, doubled}};
  EXPECT_EQ(open(own(written_in_pieces(parts)), "a").root.map().size(), 2U);
  parts.set(2, doubled);
  EXPECT_TRUE(fails_with(ErrorKind::limit, "memory: its shared references multiply",
                         [&] { written_in_pieces(parts); }));

  Node deep;
  for (int level = 0; level < 1990; ++level) deep = Node::list({deep});
  const ScratchDirectory directory;
  Writer writer(directory / "a.ckz");
  EXPECT_TRUE(fails_with(ErrorKind::mismatch, "at most 64 keys",
                         [&] { writer.add(std::vector<Node>(65, 0), 1); }));
  EXPECT_TRUE(fails_with(ErrorKind::limit, "nested", [&] {
    writer.add(std::vector<Node>(64, 0), deep);
    writer.commit();
  }));
  EXPECT_TRUE(directory.names().empty());
}

TEST(Limits, DeepAndMultiplyingTreesAreRefused) {
  Node deep;
  for (int level = 0; level < 2100; ++level) deep = Node::list({deep});
  EXPECT_TRUE(fails_with(ErrorKind::limit, "nested", [&] { saved(deep); }));
  Node doubled = 1;
  for (int level = 0; level < 60; ++level) doubled = Node::list({doubled, doubled});
  std::string table("\xdc\x00\x3e\x91\x01", 5);  // The root is row 1 of 61.
  for (char next = 2; next <= 61; ++next) table += {'\x93', 1, '\x91', next, '\x91', next};
  table += "\x91\x01";
  EXPECT_TRUE(fails_with(ErrorKind::limit, "multiply", [&] { container::decode_tree(table); }));
  EXPECT_TRUE(fails_with(ErrorKind::limit, "multiply", [&] { saved(doubled); }));
}

}  // namespace
}  // namespace ckpt::test
