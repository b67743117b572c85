#include <ckpt/checkpoint.h>

#include "container/base.h"
#include "container/container.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "formats/table.h"
#include "io/input.h"
#include "io/output.h"

namespace ckpt {

std::string_view version() { return CKPT_VERSION; }

Checkpoint open(const std::filesystem::path& path, const OpenOptions& options) {
  if (path == "-") return open(open_stream(path), options);
  io::File file = io::File::open(path);
  switch (file.status().type) {
    case io::Status::Type::directory: return formats::open_directory(path, options);
    case io::Status::Type::file:
      return formats::open_file({io::file_source(std::move(file)), path, path}, options);
    default: return open(io::stream_of(std::move(file)), options);
  }
}

Checkpoint open(SourcePtr file, const std::string& name, const OpenOptions& options) {
  return formats::open_file({std::move(file), name}, options);
}

Checkpoint open(std::unique_ptr<InputStream> stream, const OpenOptions& options) {
  const std::string name = stream->name();
  std::string head(container::kFileHeaderSize, '\0');
  head.resize(io::read_fully(*stream, mutable_bytes_of(head)));
  const bool in_order =
      options.single_pass && naming_file(name, [&] { return container::can_open_in_order(head); });
  stream = io::rejoin(std::move(head), std::move(stream));
  if (!in_order) return open(io::spool(*stream, options.spool_directory), name, options);
  return naming_file(name, [&] { return container::open_in_order(std::move(stream), options); });
}

void save(const Checkpoint& checkpoint, const std::filesystem::path& path,
          const SaveOptions& options) {
  SaveOptions settled = options;
  if (!settled.format) settled.format = format_of_extension(path);
  save(checkpoint, *container::open_destination(path, settled), settled);
}

void save(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options) {
  naming_file(output.name(), [&] {
    if (!options.base.empty() && options.format.value_or(Format::ckz) != Format::ckz) {
      fail(ErrorKind::mismatch, "only a ckz file can store differences from a base");
    }
    formats::write(checkpoint, output, options);
    output.commit();
  });
}

}  // namespace ckpt
