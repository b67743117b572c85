#include "formats/burn/burn.h"

#include <algorithm>
#include <cctype>

#include "core/fail.h"
#include "core/text.h"
#include "formats/burn/burnpack.h"
#include "formats/burn/cursor.h"
#include "formats/burn/record.h"
#include "formats/gzip/gzip.h"

namespace ckpt::formats::burn {
namespace {

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

bool starts_record(std::string_view first_key, std::string_view head) {
  // Shorter than any record, so it was cut off before it could show its envelope.
  constexpr std::size_t kStump = 32;
  if (first_key == "metadata") return contains(head, "float") || head.size() < kStump;
  return first_key == "item" || first_key == "_b" || first_key == "StateNamed";
}

bool is_message_pack_record(std::string_view head) {
  // A small map, then a short text.
  return head.size() > 2 && (head[0] & 0xf0) == 0x80 && (head[1] & 0xe0) == 0xa0 &&
         starts_record(head.substr(2, head[1] & 0x1f), head);
}

bool is_json_record(std::string head) {
  std::erase_if(head, [](unsigned char c) { return std::isspace(c) != 0; });
  return head.starts_with("{\"") && starts_record(head.substr(2, head.find('"', 2) - 2), head);
}

// The envelope's strings, each after its length, and no keys.
bool is_bincode_record(std::string_view head) {
  const auto starts_head = [&](std::string_view float_type) {
    return static_cast<std::size_t>(head[0]) == float_type.size() &&
           head.substr(1).starts_with(float_type);
  };
  return contains(head, "::record::") &&
         std::ranges::any_of(std::array{"f32", "f64", "half::binary16::f16"}, starts_head);
}

}  // namespace

std::optional<Checkpoint> open(const Input& input, const OpenOptions& options) {
  if (input.head.starts_with(kBurnpackMagic)) return read_burnpack(input);

  const bool gzipped = input.head.starts_with(gzip::kMagic);
  Cursor cursor(input.bytes, gzipped);
  const std::string head(gzipped ? cursor.peek(kHeadSize).substr(0, kHeadSize) : input.head);
  if (is_message_pack_record(head)) {
    return read_record(input, gzipped ? Format::mpk_gz : Format::mpk, options);
  }
  if (is_json_record(std::string(without_byte_order_mark(head)))) {
    return read_record(input, gzipped ? Format::json_gz : Format::json, options);
  }
  if (is_bincode_record(head)) {
    fail(ErrorKind::unsupported,
         "is a Burn {} record (bincode), which holds no names and can be read only with the Rust "
         "type that wrote it; load it in Burn and save it with NamedMpkFileRecorder",
         gzipped ? "bin.gz" : "bin");
  }
  // Its name promises a record, so it is worth a pass to tell damage from other contents.
  if (input.name.ends_with(".mpk.gz") || input.name.ends_with(".json.gz")) cursor.check_to_end();
  return std::nullopt;
}

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options) {
  if (options.format == Format::bpk) {
    write_burnpack(checkpoint, output, options.work);
  } else {
    write_record(checkpoint, *options.format, output, options.work);
  }
}

}  // namespace ckpt::formats::burn
