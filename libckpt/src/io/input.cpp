#include "io/input.h"

#include <unistd.h>

#include "core/bytes.h"
#include "core/fail.h"
#include "io/system.h"

namespace ckpt {
namespace io {
namespace {

class FileStream final : public InputStream {
 public:
  explicit FileStream(File file) : file_(std::move(file)) {
    system().widen_pipe(file_.descriptor());
  }

  std::string name() const override { return file_.name(); }
  std::size_t read(MutableBytes out) override { return file_.read_some(out); }

 private:
  File file_;
};

// A source's bytes, then those of another stream if there is one.
class SourceStream final : public InputStream {
 public:
  SourceStream(SourcePtr source, std::string name, std::unique_ptr<InputStream> rest)
      : source_(std::move(source)), name_(std::move(name)), rest_(std::move(rest)) {}

  std::string name() const override { return name_; }

  std::size_t read(MutableBytes out) override {
    const std::size_t count = std::min<std::uint64_t>(out.size(), source_->size() - position_);
    if (count == 0 && rest_) return rest_->read(out);
    source_->read(position_, out.first(count));
    position_ += count;
    return count;
  }

 private:
  SourcePtr source_;
  std::string name_;
  std::unique_ptr<InputStream> rest_;
  std::uint64_t position_ = 0;
};

}  // namespace

std::unique_ptr<InputStream> stream_of(File file) {
  return std::make_unique<FileStream>(std::move(file));
}

std::unique_ptr<InputStream> stream_of(SourcePtr source, std::string name) {
  return std::make_unique<SourceStream>(std::move(source), std::move(name), nullptr);
}

std::unique_ptr<InputStream> rejoin(std::string head, std::unique_ptr<InputStream> rest) {
  std::string name = rest->name();
  return std::make_unique<SourceStream>(own(std::move(head)), std::move(name), std::move(rest));
}

std::size_t read_fully(InputStream& input, MutableBytes out) {
  std::size_t done = 0;
  while (done < out.size()) {
    const std::size_t count = input.read(out.subspan(done));
    if (count == 0) break;
    done += count;
  }
  return done;
}

SourcePtr spool(InputStream& input, const Path& directory) {
  constexpr std::size_t kKeptInMemory = 4 << 20;
  const Buffer buffer(kKeptInMemory);
  std::size_t count = read_fully(input, buffer.bytes());
  if (count < buffer.size()) return own(std::string(text_of(buffer.bytes().first(count))));
  File file = File::scratch(directory);
  for (; count > 0; count = read_fully(input, buffer.bytes())) {
    file.write(buffer.bytes().first(count));
  }
  return file_source(std::move(file));
}

std::string read_file(const Path& path, std::uint64_t largest) {
  const SourcePtr source = file_source(File::open(path));
  if (source->size() > largest) {
    throw Error(ErrorKind::limit, fmt::format("is larger than the limit of {} bytes", largest))
        .in_file(path.string());
  }
  return source->read_all();
}

}  // namespace io

std::unique_ptr<InputStream> open_stream(const std::filesystem::path& path) {
  return io::stream_of(path == "-" ? io::File::borrowed(STDIN_FILENO, "standard input")
                                   : io::File::open(path));
}

}  // namespace ckpt
