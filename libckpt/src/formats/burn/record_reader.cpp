#include "core/fail.h"
#include "formats/burn/record.h"
#include "formats/burn/record_parser.h"

namespace ckpt::formats::burn {
namespace {

struct Pass {
  std::optional<Checkpoint> checkpoint;
  bool must_repeat = false;
};

Pass parse(const SourcePtr& file, Format format, Spool& spool, Hindsight& hindsight) {
  Cursor cursor(file, is_gzipped(format));
  const auto decoder = is_json(format) ? json_decoder(cursor) : message_pack_decoder(cursor);
  RecordParser parser(*decoder, spool, hindsight);
  Pass pass;
  try {
    pass.checkpoint = expecting_structure("the record", [&] { return parser.parse(); });
  } catch (const Error& error) {
    // Damage can look like anything, so the CRC has the last word.
    const bool maybe_damage = error.kind() != ErrorKind::corrupt && error.system_code() == 0;
    if (maybe_damage) cursor.check_to_end();
    throw error.at_path(parser.path());
  }
  if (!pass.checkpoint) cursor.check_to_end();
  pass.must_repeat = pass.checkpoint && parser.needs_another_pass();
  return pass;
}

}  // namespace

// Opening reads the whole file, which checks the CRC. Tensors that cannot be read in place are
// spooled in that pass if they are known to be wanted, and else in a second one when they are.
std::optional<Checkpoint> read_record(const Input& input, Format format,
                                      const OpenOptions& options) {
  const bool spools_now = options.reads_tensors || options.thorough || options.single_pass;
  Hindsight hindsight;
  while (true) {
    Spool spool(spools_now ? std::optional(options.spool_directory) : std::nullopt);
    auto [checkpoint, must_repeat] = parse(input.bytes, format, spool, hindsight);
    if (must_repeat) continue;
    if (!checkpoint) return std::nullopt;
    if (spools_now) {
      spool.keep();
    } else {
      spool.defer([input, format, hindsight, directory = options.spool_directory]() mutable {
        Spool kept(directory);
        naming_file(input.name, [&] { parse(input.bytes, format, kept, hindsight); });
        return kept.keep();
      });
    }
    checkpoint->format = format;
    checkpoint->checksummed = is_gzipped(format);
    return std::move(checkpoint);
  }
}

}  // namespace ckpt::formats::burn
