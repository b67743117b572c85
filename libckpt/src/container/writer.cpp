#include <ckpt/writer.h>

#include "container/base.h"
#include "container/encoder.h"
#include "core/fail.h"
#include "core/graph.h"

namespace ckpt {
namespace {

using container::Fragment;
using container::kBlockSize;

// Stands for bytes that append() will bring.
class Promised final : public Source {
 public:
  explicit Promised(std::uint64_t size) : size_(size) {}

  std::uint64_t size() const override { return size_; }
  bool rereadable() const override { return false; }

 private:
  void fill(std::uint64_t, MutableBytes) const override {
    fail(ErrorKind::mismatch, "the bytes of this tensor have not been appended yet");
  }

  std::uint64_t size_;
};

}  // namespace

class Writer::State {
 public:
  State(std::unique_ptr<OutputStream> output, const Map& metadata, const SaveOptions& options)
      : name_(output->name()), output_(std::move(output)) {
    if (options.format.value_or(Format::ckz) != Format::ckz) {
      fail(ErrorKind::unsupported, "only ckz can be written piece by piece");
    }
    encoder_.emplace(*output_, metadata, options);
  }

  void add(const Fragment& fragment) {
    claim(fragment.keys);
    writing([&] {
      read_back(fragment);
      encoder_->add(fragment);
    });
  }

  void begin_tensor(const std::vector<Node>& keys, Tensor tensor) {
    const std::uint64_t size = tensor.byte_size();
    tensor.source = std::make_shared<Promised>(size);
    const Fragment fragment{keys, std::move(tensor)};
    claim(keys);
    writing([&] {
      read_back(fragment);
      encoder_->announce(fragment);
    });
    awaited_ = size;
  }

  void append(Bytes bytes) {
    require_open();
    if (bytes.size() > awaited_) {
      misuse(
          fmt::format("{} bytes were appended to a tensor that lacks {}", bytes.size(), awaited_));
    }
    awaited_ -= bytes.size();
    writing([&] {
      if (partial_.size() > 0) {
        const std::size_t count = std::min(bytes.size(), kBlockSize - partial_.size());
        partial_.append(bytes.first(count));
        bytes = bytes.subspan(count);
        if (partial_.size() < kBlockSize && awaited_ > 0) return;
        encoder_->add_blocks(partial_.bytes());
        partial_.clear();
      }
      const std::size_t ready =
          awaited_ == 0 ? bytes.size() : bytes.size() / kBlockSize * kBlockSize;
      if (ready > 0) encoder_->add_blocks(bytes.first(ready));
      partial_.append(bytes.subspan(ready));
    });
  }

  void commit() {
    require_between_tensors();
    writing([&] {
      require_within_limits(as_read_.root());
      encoder_->finish();
      output_->commit();
    });
    close();
  }

 private:
  [[noreturn]] void misuse(const std::string& cause) const {
    throw Error(ErrorKind::mismatch, cause).in_file(name_);
  }

  void require_open() const {
    if (!encoder_) misuse("this writer has been committed or has failed");
  }

  void require_between_tensors() const {
    require_open();
    if (awaited_ > 0) misuse(fmt::format("the last tensor still lacks {} bytes", awaited_));
  }

  void claim(const std::vector<Node>& keys) {
    require_between_tensors();
    if (keys.empty()) misuse("a value needs at least one key");
    naming_file(name_, [&] { Fragment{keys, true}.place_in(places_); });
  }

  // The limits hold for the whole tree, so it is built as a reader would, without tensors' bytes.
  void read_back(const Fragment& fragment) {
    as_read_.add(fragment.encode([](const Tensor&) { return 0; }),
                 [](std::uint32_t, const container::BlobShape&) { return nullptr; });
  }

  // Part of a record may have gone out, so after a failure the file is abandoned.
  template <class Action>
  void writing(const Action& action) {
    try {
      naming_file(name_, action);
    } catch (...) {
      close();
      throw;
    }
  }

  void close() {
    encoder_.reset();
    output_.reset();
  }

  std::string name_;
  std::unique_ptr<OutputStream> output_;
  std::optional<container::Encoder> encoder_;
  Node places_ = Map();
  container::TreeBuilder as_read_;
  std::uint64_t awaited_ = 0;
  Buffer partial_;
};

Writer::Writer(const std::filesystem::path& path, const Map& metadata, const SaveOptions& options)
    : Writer(container::open_destination(path, options), metadata, options) {}

Writer::Writer(std::unique_ptr<OutputStream> output, const Map& metadata,
               const SaveOptions& options)
    : state_(std::make_unique<State>(std::move(output), metadata, options)) {}

Writer::Writer(Writer&&) noexcept = default;
Writer& Writer::operator=(Writer&&) noexcept = default;
Writer::~Writer() = default;

void Writer::add(const std::vector<Node>& keys, const Node& value) { state_->add({keys, value}); }

void Writer::begin_tensor(const std::vector<Node>& keys, DType dtype, Shape shape) {
  state_->begin_tensor(keys, {dtype, std::move(shape)});
}

void Writer::append(Bytes bytes) { state_->append(bytes); }

void Writer::commit() { state_->commit(); }

}  // namespace ckpt
