// Opening and saving, for paths and for Python's file objects.
#include <ckpt/run.h>
#include <ckpt/writer.h>

#include <algorithm>
#include <cstring>

#include "binding.h"

namespace ckpt::python {
namespace {

// Python may keep what it is handed, so it gets copies, of at most this size.
constexpr std::size_t kPieceSize = 8 << 20;

std::string name_of(nb::handle file) { return nb::cast<std::string>(file.attr("name")); }

// These wrap the classes of libckpt._file_objects.
class Ranges final : public Source {
 public:
  explicit Ranges(nb::handle ranges)
      : ranges_(nb::borrow(ranges)), size_(nb::cast<std::uint64_t>(ranges.attr("size"))) {}

  std::uint64_t size() const override { return size_; }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    const nb::gil_scoped_acquire gil;
    while (!out.empty()) {
      const nb::object view = nb::steal(
          PyMemoryView_FromMemory(reinterpret_cast<char*>(out.data()), out.size(), PyBUF_WRITE));
      const auto count = nb::cast<std::size_t>(ranges_->attr("read_into")(offset, view));
      if (count == 0) throw Error(ErrorKind::io, "it became shorter while it was read");
      offset += count;
      out = out.subspan(count);
    }
  }

  Held ranges_;
  std::uint64_t size_;
};

class Pipe final : public InputStream {
 public:
  explicit Pipe(nb::handle pipe) : pipe_(nb::borrow(pipe)), name_(name_of(pipe)) {}

  std::string name() const override { return name_; }
  std::size_t read(MutableBytes out) override {
    const nb::gil_scoped_acquire gil;
    const nb::bytes piece(pipe_->attr("read")(std::min(out.size(), kPieceSize)));
    const std::size_t count = std::min(piece.size(), out.size());
    std::memcpy(out.data(), piece.data(), count);
    return count;
  }

 private:
  Held pipe_;
  std::string name_;
};

class Sink final : public OutputStream {
 public:
  explicit Sink(nb::handle sink) : sink_(nb::borrow(sink)), name_(name_of(sink)) {}

  std::string name() const override { return name_; }
  void write(Bytes bytes) override {
    const nb::gil_scoped_acquire gil;
    for (std::size_t done = 0; done < bytes.size(); done += kPieceSize) {
      sink_->attr("write")(nb::bytes(&bytes[done], std::min(kPieceSize, bytes.size() - done)));
    }
  }
  void commit() override {
    const nb::gil_scoped_acquire gil;
    sink_->attr("flush")();
  }

 private:
  Held sink_;
  std::string name_;
};

SourcePtr in_place(nb::handle memory) {
  const nb::bytes contents(memory.attr("contents"));
  const Bytes bytes(static_cast<const std::byte*>(contents.data()), contents.size());
  return slice(borrow(bytes, std::make_shared<const Held>(contents)),
               nb::cast<std::uint64_t>(memory.attr("start")),
               nb::cast<std::uint64_t>(memory.attr("size")));
}

Checkpoint open_any(nb::handle source, bool whole) {
  const OpenOptions options{.single_pass = whole, .reads_tensors = whole};
  if (Path path; nb::try_cast(source, path)) {
    const Released released;
    return open(path, options);
  }
  if (!nb::hasattr(source, "size")) {
    auto pipe = std::make_unique<Pipe>(source);
    const Released released;
    return open(std::move(pipe), options);
  }
  const SourcePtr ranges =
      nb::hasattr(source, "contents") ? in_place(source) : std::make_shared<Ranges>(source);
  const std::string name = name_of(source);
  const Released released;
  return open(ranges, name, options);
}

SaveOptions save_options(const std::optional<std::string>& format, bool replace,
                         const std::optional<Path>& base, unsigned threads) {
  SaveOptions options{
      .replace = replace, .base = base.value_or(""), .work = interruptible(threads)};
  if (format) options.format = writable_format(*format);
  return options;
}

void save_any(const Checkpoint& checkpoint, nb::handle target, SaveOptions options) {
  if (Path path; nb::try_cast(target, path)) {
    const Released released;
    save(checkpoint, path, options);
    return;
  }
  Sink sink(target);
  if (!options.format) options.format = format_of_extension(sink.name());
  const Released released;
  save(checkpoint, sink, options);
}

void append_tensor(Writer& writer, const Node& piece) {
  const SourcePtr& source = piece.tensor().source;
  if (!source) throw Error(ErrorKind::mismatch, "a meta tensor has no elements to append");
  std::vector<std::byte> scratch(source->data() ? 0 : std::min(source->size(), kPieceSize));
  if (scratch.empty()) writer.append({source->data(), source->size()});
  for (std::uint64_t done = 0; !scratch.empty() && done < source->size(); done += kPieceSize) {
    scratch.resize(std::min(source->size() - done, kPieceSize));
    source->read(done, scratch);
    writer.append(scratch);
  }
}

void bind_writer(nb::module_& module) {
  using Bound = Exclusive<Writer>;
  const auto create = [](Bound* self, nb::handle target, const Node& metadata,
                         SaveOptions options) {
    if (Path path; nb::try_cast(target, path)) {
      options.format = format_of_extension(path);
      new (self) Bound(path, metadata.map(), options);
    } else {
      options.format = format_of_extension(name_of(target));
      new (self) Bound(std::make_unique<Sink>(target), metadata.map(), options);
    }
  };
  const auto add = [](Bound& self, const Node& keys, const Node& value) {
    self.use([&](Writer& writer) { writer.add(keys.items(), value); });
  };
  const auto begin_tensor = [](Bound& self, const Node& keys, const std::string& dtype,
                               const Shape& shape) {
    const std::optional<DType> known = dtype_named(dtype);
    if (!known) throw Error(ErrorKind::mismatch, "there is no dtype called " + dtype);
    self.use([&](Writer& writer) { writer.begin_tensor(keys.items(), *known, shape); });
  };
  const auto append = [](Bound& self, const Node& piece) {
    self.use([&](Writer& writer) {
      if (piece.is(Kind::bytes)) return writer.append(std::as_bytes(std::span(piece.as_bytes())));
      append_tensor(writer, piece);
    });
  };
  nb::class_<Bound>(module, "Writer")
      .def("__init__", create)
      .def("add", add)
      .def("begin_tensor", begin_tensor)
      .def("append", append)
      .def("commit", [](Bound& self) { self.use([](Writer& writer) { writer.commit(); }); })
      .def("close", &Bound::destroy);
}

}  // namespace

Format writable_format(const std::string& wanted) {
  if (const std::optional<Format> format = format_named(wanted)) return *format;
  std::string cause = "cannot write the format '" + wanted + "'; it must be one of";
  for (const Format format : writable_formats()) (cause += ' ') += name(format);
  throw Error(ErrorKind::unsupported, cause);
}

void bind_files(nb::module_& module) {
  nb::class_<SaveOptions>(module, "SaveOptions")
      .def(nb::new_(&save_options), "format"_a.none(), "replace"_a, "base"_a.none(), "threads"_a);

  const auto create = [](const Node& root, const Node& metadata) {
    return Checkpoint{root, metadata.map()};
  };
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def(nb::new_(create))
      .def_static("open", &open_any, "source"_a, "whole"_a)
      .def("save", &save_any)
      .def_prop_ro("root", [](const Checkpoint& self) { return self.root; })
      .def_prop_ro("metadata", [](const Checkpoint& self) { return Node(self.metadata); })
      .def_prop_ro("format", [](const Checkpoint& self) { return name(self.format); })
      .def_ro("base", &Checkpoint::base);

  bind_writer(module);
  module.def("resolve", &resolve, WithoutGil());
}

}  // namespace ckpt::python
