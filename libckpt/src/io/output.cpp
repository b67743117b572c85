#include "io/output.h"

#include <ckpt/output.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "core/bytes.h"
#include "core/fail.h"
#include "io/directory.h"
#include "io/pipeline.h"
#include "io/system.h"
#include "io/temporary.h"
#include "io/write_behind.h"

namespace ckpt::io {
namespace {

File create_locked(Temporary& temporary, std::filesystem::perms permissions) {
  std::optional<File> file;
  // Until it is locked, gc may take it for abandoned and remove it.
  while (!file || !link_status_of(temporary.path())) {
    temporary.create([&] {
      file.emplace(temporary.path(), O_WRONLY | O_CREAT | O_EXCL, permissions,
                   temporary.destination());
    });
    file->lock(LockKind::exclusive);
  }
  return std::move(*file);
}

std::filesystem::perms permissions_for(const OutputOptions& options,
                                       const std::optional<Status>& replaced) {
  if (!replaced) return options.permissions;
  return replaced->permissions & (options.permissions | std::filesystem::perms(0711));
}

// Fills a temporary and makes its contents durable.
class TemporaryFile final : public OutputStream {
 public:
  TemporaryFile(Temporary& temporary, std::filesystem::perms permissions)
      : file_(create_locked(temporary, permissions)), writer_(file_) {}

  File& file() { return file_; }

  std::string name() const override { return file_.name(); }
  void write(Bytes bytes) override { writer_.write(bytes); }
  void commit() override {
    writer_.finish();
    file_.sync();
  }

 private:
  File file_;
  WriteBehind writer_;
};

class AtomicFile final : public OutputStream {
 public:
  AtomicFile(const Path& path, const OutputOptions& options, const std::optional<Status>& replaced)
      : replace_(options.replace),
        temporary_(path),
        output_(temporary_, permissions_for(options, replaced)) {
    if (!replaced) return;
    // Undoes the umask. Some file systems have no permissions to set.
    system().fchmod(output_.file().descriptor(),
                    static_cast<mode_t>(permissions_for(options, replaced)));
  }

  std::string name() const override { return output_.name(); }
  void write(Bytes bytes) override { output_.write(bytes); }
  void commit() override {
    output_.commit();
    temporary_.publish(replace_);
    output_.file().close();
    sync_directory(directory_of(temporary_.destination()));
  }

 private:
  bool replace_;
  Temporary temporary_;
  TemporaryFile output_;
};

class PipeOutput final : public OutputStream {
 public:
  explicit PipeOutput(File file) : file_(std::move(file)) {
    system().widen_pipe(file_.descriptor());
  }

  std::string name() const override { return file_.name(); }

  void write(Bytes bytes) override {
    if (pending_.size() + bytes.size() > kGathered) flush();
    if (bytes.size() > kGathered) {
      file_.write(bytes);
    } else {
      pending_.append(bytes);
    }
  }

  void commit() override {
    flush();
    if (file_.status().type == Status::Type::file) file_.sync();
    file_.close();
  }

 private:
  static constexpr std::size_t kGathered = 64 << 10;

  void flush() {
    file_.write(pending_.bytes());
    pending_.clear();
  }

  File file_;
  Buffer pending_;
};

}  // namespace

std::unique_ptr<OutputStream> open_output(const Path& path, const OutputOptions& options) {
  // Renaming onto /dev/stdout would replace the link when it leads to a regular file.
  if (path == "-" || path == "/dev/stdout") {
    return std::make_unique<PipeOutput>(File::borrowed(STDOUT_FILENO, "standard output"));
  }
  const std::optional<Status> existing = status_of(path);
  // Opening a directory for writing gives the right error.
  if (existing && existing->type != Status::Type::file) {
    return std::make_unique<PipeOutput>(File(path, O_WRONLY));
  }
  if (!options.replace && link_status_of(path)) {
    throw Error(ErrorKind::io, "already exists", EEXIST).in_file(path.string());
  }
  return std::make_unique<AtomicFile>(path, options, existing);
}

void stage(Temporary& temporary, std::filesystem::perms permissions,
           const std::function<void(OutputStream&)>& write) {
  TemporaryFile output(temporary, permissions);
  write(output);
  output.commit();
  output.file().close();
}

void write_file(const Path& path, std::string_view contents) {
  const std::unique_ptr<OutputStream> output = open_output(path);
  output->write(bytes_of(contents));
  output->commit();
}

void write_sources(std::span<const SourcePtr> sources, OutputStream& output, const Work& work) {
  run_in_order(
      Batches(sizes_of(sources)), work,
      [&](Pieces pieces, Buffer& out) {
        for (const Piece& piece : pieces) {
          sources[piece.item]->read(piece.offset, out.extend(piece.size));
        }
      },
      [&](Pieces, Buffer& out) { output.write(out.bytes()); });
}

}  // namespace ckpt::io

namespace ckpt {

std::unique_ptr<OutputStream> create_file(const std::filesystem::path& path) {
  return io::open_output(path);
}

}  // namespace ckpt
