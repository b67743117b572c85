#include "container/container.h"

#include "container/base.h"
#include "core/fail.h"
#include "io/output.h"

namespace ckpt::container {

bool has_magic(std::string_view) { return false; }
bool has_ending(const Source&) { return false; }
bool can_open_in_order(std::string_view) { return false; }
Checkpoint open(SourcePtr, const std::string&, const std::filesystem::path&, const OpenOptions&) {
  fail(ErrorKind::unsupported, "ckz cannot be read yet");
}
Checkpoint open_in_order(std::unique_ptr<InputStream>, const OpenOptions&) {
  fail(ErrorKind::unsupported, "ckz cannot be read yet");
}
void write(const Checkpoint&, OutputStream&, const SaveOptions&) {
  fail(ErrorKind::unsupported, "ckz cannot be written yet");
}
std::unique_ptr<OutputStream> open_destination(const std::filesystem::path& path,
                                               const SaveOptions& options) {
  return io::open_output(path, {options.replace, options.permissions});
}

}  // namespace ckpt::container
