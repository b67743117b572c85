// What the command line cannot show of pt and npz files: which bytes are read, and when damage
// surfaces.
#include <algorithm>
#include <atomic>
#include <random>
#include <thread>

#include "core/bytes.h"
#include "support/support.h"

namespace ckpt::test {
namespace {

class MemoryOutput final : public OutputStream {
 public:
  std::string name() const override { return "memory"; }
  void write(Bytes bytes) override { contents += text_of(bytes); }
  void commit() override {}

  std::string contents;
};

class Counted final : public Source {
 public:
  explicit Counted(std::string bytes) : bytes_(own(std::move(bytes))) {}
  std::uint64_t size() const override { return bytes_->size(); }

  mutable std::atomic<std::uint64_t> bytes_read = 0;

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    bytes_read += out.size();
    bytes_->read(offset, out);
  }

  SourcePtr bytes_;
};

constexpr std::size_t kSize = 1 << 20;

std::string file_of(const Checkpoint& checkpoint, Format format = Format::pt) {
  MemoryOutput output;
  save(checkpoint, output, {.format = format});
  return output.contents;
}

Node byte_tensor(const SourcePtr& source) { return Tensor{DType::uint8, {source->size()}, source}; }

SourcePtr reopened(bool damaged) {
  std::string file = file_of({byte_tensor(own(random_bytes(kSize, 1)))});
  if (damaged) file[kSize / 2] ^= 1;
  return open(own(file), "a.pt").root.tensor().source;
}

// Overlapping ranges that cover everything, shuffled, on four threads. Counts the reads that fail.
int failures_reading_in_any_order(const Source& source) {
  std::vector<std::size_t> offsets;
  for (std::size_t offset = 0; offset < kSize; offset += 1000) offsets.push_back(offset);
  std::ranges::shuffle(offsets, std::mt19937(2));
  std::atomic<std::size_t> next = 0;
  std::atomic<int> failures = 0;
  const auto read = [&] {
    Buffer buffer;
    for (std::size_t i = next++; i < offsets.size(); i = next++) {
      try {
        source.read(offsets[i], buffer.resize(std::min(1000 + i % 3 * 900, kSize - offsets[i])));
      } catch (const Error&) {
        ++failures;
      }
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() < 4) threads.emplace_back(read);
  threads.clear();
  return failures;
}

TEST(Zip, ChecksRangesReadInAnyOrder) {
  EXPECT_EQ(failures_reading_in_any_order(*reopened(false)), 0);
  const SourcePtr damaged = reopened(true);
  EXPECT_GT(failures_reading_in_any_order(*damaged), 0);
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "a.pt", [&] { damaged->read(0, Buffer(1).bytes()); }));
}

TEST(Zip, CheckReadsWhatIsLeft) {
  const SourcePtr damaged = reopened(true);
  damaged->read(kSize / 4, Buffer(kSize / 2).bytes());
  EXPECT_TRUE(fails_with(ErrorKind::corrupt, "CRC", [&] { damaged->check(); }));
}

TEST(Zip, TouchesEachTensorByteOnce) {
  const auto bytes = std::make_shared<Counted>(random_bytes(kSize, 3));
  const auto file =
      std::make_shared<Counted>(file_of({Node::list({byte_tensor(bytes), byte_tensor(bytes)})}));
  EXPECT_EQ(bytes->bytes_read, kSize);

  const Checkpoint checkpoint = open(file, "a.pt");
  EXPECT_LT(file->bytes_read, 4096);
  file_of(checkpoint);
  checkpoint.root[0].tensor().source->check();
  checkpoint.audit();
  EXPECT_LT(file->bytes_read, kSize + 4096);
}

TEST(Zip, NoFlippedBitChangesWhatIsRead) {
  Node weight = float_tensor({1, 2, 3});
  weight.tensor().attributes = Map{{"parameter", true}, {"burn_id", "abc"}};
  const Checkpoint original{Map{{"weight", weight}, {0, float_tensor({})}}, {{"step", 7}}};
  const Checkpoint plain{Map{{"a", float_tensor({1})}, {"b", float_tensor({2})}}};
  for (const auto& [checkpoint, format] :
       {std::pair(original, Format::pt), {original, Format::npz}, {plain, Format::npz}}) {
    const std::string file = file_of(checkpoint, format);
    ASSERT_TRUE(same_tree(open(own(file), "intact").root, checkpoint.root));
    for (std::size_t bit = 0; bit < 8 * file.size(); ++bit) {
      std::string flipped = file;
      flipped[bit / 8] ^= static_cast<char>(1 << bit % 8);
      try {
        ASSERT_TRUE(file_of(open(own(flipped), "flipped"), format) == file) << "bit " << bit;
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::corrupt) << "bit " << bit << ": " << error.what();
      }
    }
  }
}

// A file in memory that does not keep the writes that are all zeros.
class SparseFile final : public OutputStream, public Source {
 public:
  explicit SparseFile(std::uint64_t size = 0) : size_(size) {}

  std::string name() const override { return "sparse"; }
  std::uint64_t size() const override { return size_; }
  void commit() override {}
  void write(Bytes bytes) override {
    if (bytes.empty()) return;
    if (bytes[0] != std::byte{} ||
        std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) != 0) {
      written_.emplace_back(size_, text_of(bytes));
    }
    size_ += bytes.size();
  }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    std::memset(out.data(), 0, out.size());
    for (const auto& [start, bytes] : written_) {
      const std::uint64_t begin = std::max(start, offset);
      const std::uint64_t end = std::min(start + bytes.size(), offset + out.size());
      if (begin < end) std::memcpy(&out[begin - offset], &bytes[begin - start], end - begin);
    }
  }

  std::uint64_t size_;
  std::vector<std::pair<std::uint64_t, std::string>> written_;
};

TEST(Zip, HoldsMoreThan4GiB) {
  constexpr std::uint64_t kHuge = (std::uint64_t{1} << 32) + 5;
  const auto file = std::make_shared<SparseFile>();
  save({Node::list({byte_tensor(std::make_shared<SparseFile>(kHuge)), float_tensor({1, 2})})},
       *file, {.format = Format::pt});
  const Node root = open(file, "huge.pt").root;
  EXPECT_EQ(root[0].tensor().shape, Shape{kHuge});
  EXPECT_NO_THROW(root[0].tensor().source->check());
  EXPECT_EQ(floats_of(root[1]), (std::vector<float>{1, 2}));
}

}  // namespace
}  // namespace ckpt::test
