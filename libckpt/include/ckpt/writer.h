// Writing and reading a ckz piece by piece, when the whole tree is never at hand.
#pragma once

#include <ckpt/checkpoint.h>
#include <ckpt/walk.h>

#include <memory>
#include <optional>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// Builds a ckz whose root is a map. Nothing is published until commit(); destroying the writer
// before that abandons the file. After an error while writing, every call fails. Use it from one
// thread at a time.
class Writer {
 public:
  explicit Writer(const std::filesystem::path& path, const Map& metadata = {},
                  const SaveOptions& options = {});
  explicit Writer(std::unique_ptr<OutputStream> output, const Map& metadata = {},
                  const SaveOptions& options = {});
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;
  ~Writer();

  // Stores `value` under `keys`, such as {"model", "fc.weight"}, making maps on the way. Its
  // tensors have been read when this returns. Keys are scalars, and a place is filled only once.
  void add(const std::vector<Node>& keys, const Node& value);

  // Starts a tensor whose bytes then come from calls to append(), in pieces of any size.
  void begin_tensor(const std::vector<Node>& keys, DType dtype, Shape shape);
  void append(Bytes bytes);

  // Makes the file durable and visible.
  void commit();

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Reads a ckz front to back in bounded memory, checking every byte that it gives. A pipe is
// consumed as it arrives, unless its tensors are predicted from each other: then it is spooled
// first. Use it from one thread at a time.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);
  explicit Reader(std::unique_ptr<InputStream> input);
  Reader(Reader&&) noexcept;
  Reader& operator=(Reader&&) noexcept;
  ~Reader();

  const Map& metadata() const;
  // The tree so far; whole once next() has returned nothing.
  const Node& root() const;

  struct Item : NamedTensor {
    // The earlier path that it is tied to, if any. Its bytes came with that one.
    std::optional<std::string> tied_to{};
  };

  // The next tensor in the order of storage. Its bytes can be read, once, until the next call.
  // Returns nothing only after checking the end of the file.
  std::optional<Item> next();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace CKPT_PUBLIC ckpt
