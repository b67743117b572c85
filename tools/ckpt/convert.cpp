#include <ckpt/convert.h>
#include <ckpt/run.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cctype>
#include <charconv>
#include <cmath>

#include "command.h"
#include "figures.h"
#include "progress.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

// What is typed, as far as it is not yet in `options`.
struct Arguments {
  std::vector<std::string> paths, renames;
  std::optional<std::string> to, out_dir, weights, dtype, layout, max_shard_size;
  std::string base, like;
  ConvertOptions options;
};

[[noreturn]] void reject(std::string_view flag, std::string_view value, std::string_view expected) {
  throw Error(ErrorKind::mismatch, fmt::format("{} takes {}, not \"{}\"", flag, expected, value));
}

std::string format_names() {
  std::string names;
  for (const Format format : writable_formats()) {
    names.append(names.empty() ? "" : ", ").append(name(format));
  }
  return names;
}

Format parse_format(const std::string& text) {
  const std::optional<Format> format = format_named(text);
  if (!format) reject("--to", text, "one of " + format_names());
  return *format;
}

Weights parse_weights(const std::string& text) {
  if (text != "raw" && text != "ema") reject("--weights", text, "raw or ema");
  return text == "raw" ? Weights::raw : Weights::ema;
}

DType parse_dtype(const std::string& text) {
  if (text == "bf16") return DType::bfloat16;
  const bool is_short = text == "fp16" || text == "fp32" || text == "fp64";
  const std::optional<DType> dtype = dtype_named(is_short ? "float" + text.substr(2) : text);
  if (!dtype) reject("--dtype", text, "a name such as float32, bfloat16 or float8_e4m3fn");
  return *dtype;
}

Rename parse_rename(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == text.npos || text.size() == 1) reject("--rename", text, "OLD=NEW");
  return {text.substr(0, equals), text.substr(equals + 1)};
}

// As in transformers, "5GB" counts in powers of 1000; "5GiB" counts in powers of 1024.
std::uint64_t parse_size(const std::string& text) {
  double size = 0;
  std::string unit = std::from_chars(text.data(), text.data() + text.size(), size).ptr;
  std::erase(unit, ' ');
  for (char& letter : unit) letter = static_cast<char>(std::toupper(letter & 0xff));
  if (const std::size_t power = std::string_view("KMGT").find(unit[0]); power != unit.npos) {
    const bool binary = unit.substr(1) == "IB";
    size *= std::pow(binary ? 1024 : 1000, power + 1);
    unit.erase(0, binary ? 2 : 1);
  }
  const bool in_range = size >= 1 && size < 0x1p63;
  if (!in_range || (!unit.empty() && unit != "B")) {
    reject("--max-shard-size", text, "a size such as 500MB or 2GiB");
  }
  return static_cast<std::uint64_t>(size);
}

ConvertOptions parse_options(const Arguments& given) {
  ConvertOptions options = given.options;
  if (given.to) options.format = parse_format(*given.to);
  if (given.weights) options.edits.weights = parse_weights(*given.weights);
  if (given.dtype) options.edits.dtype = parse_dtype(*given.dtype);
  for (const std::string& rule : given.renames) options.edits.renames.push_back(parse_rename(rule));
  if (given.layout && given.layout != "burn") reject("--layout", *given.layout, "burn");
  if (given.max_shard_size) options.max_shard_size = parse_size(*given.max_shard_size);
  options.burn_layout = given.layout.has_value();
  options.like = given.like;
  options.base = given.base;
  return options;
}

std::vector<Conversion> plan(const Arguments& given, const ConvertOptions& options) {
  if (given.out_dir) {
    if (given.out_dir->empty()) reject("--out-dir", "", "a directory");
    std::vector<std::filesystem::path> sources;
    sources.reserve(given.paths.size());
    for (const std::string& path : given.paths) sources.push_back(resolve(path));
    return plan_conversions(sources, *given.out_dir, options);
  }
  if (given.paths.size() > 2) {
    throw Error(ErrorKind::mismatch, "to convert several checkpoints, give --out-dir DIR");
  }
  const std::string destination = given.paths.size() == 2 ? given.paths[1] : "";
  return {plan_conversion(resolve(given.paths[0]), destination, options)};
}

std::string summary(const Conversion& conversion, const Converted& converted) {
  std::string line =
      fmt::format("{} -> {}: {}, {}", conversion.source.string(), converted.destination.string(),
                  counted(converted.tensor_count, "tensor"), human_bytes(converted.size));
  if (converted.shard_count != 0) line += " in " + counted(converted.shard_count, "shard");
  if (converted.source_size != 0) {
    const double share =
        static_cast<double>(converted.size) / static_cast<double>(converted.source_size);
    line += fmt::format(" ({:.0f}% of the source)", 100 * share);
  }
  return printable(line);
}

void convert_one(const Conversion& conversion, ConvertOptions options) {
  const bool to_stdout = conversion.destination == "-" || conversion.destination == "/dev/stdout";
  if (to_stdout && conversion.format != Format::json && isatty(STDOUT_FILENO) == 1) {
    throw Error(ErrorKind::mismatch,
                "standard output is a terminal; redirect it, or name a destination");
  }
  const Converted converted = [&] {
    ProgressBar bar(conversion.source.filename().string());
    options.work = bar.watch(options.work);
    return convert(conversion, options);
  }();
  if (!to_stdout) print_line(summary(conversion, converted));
  flush_output();
}

int run(const Arguments& given) {
  const ConvertOptions options = parse_options(given);
  int status = kExitFine;
  for (const Conversion& conversion : plan(given, options)) {
    try {
      convert_one(conversion, options);
    } catch (const Error& error) {
      report_failure(error);
      status = kExitError;
    }
  }
  return status;
}

}  // namespace

void define_convert(Command& command) {
  const auto given = std::make_shared<Arguments>();
  ConvertOptions& options = given->options;
  command.arguments("PATHS", given->paths,
                    "SRC [DST], or SRC... with --out-dir; - is standard input or output");
  command.option("--to", "FORMAT", given->to, format_names() + " (default: by DST's extension)");
  command.option("--out-dir", "DIR", given->out_dir, "Convert every path into this directory");
  command.flag("-f,--force", options.replace, "Replace a destination that exists");
  command.option("--select", "PATH", options.edits.selection.include,
                 "Keep only this path or glob; a single subtree becomes the root");
  command.option("--exclude", "PATH", options.edits.selection.exclude,
                 "Leave out this path or glob");
  command.option("--weights", "raw|ema", given->weights,
                 "Keep only the trained or the averaged weights, as a state dict");
  command.option("--dtype", "DTYPE", given->dtype,
                 "Cast the weights, or what is selected: float32, bfloat16, float16, ...");
  command.option("--strip-prefix", "PREFIX", options.edits.strip_prefixes,
                 "Take a prefix such as module. off the keys");
  command.option("--rename", "OLD=NEW", given->renames, "Replace dotted segments of the keys");
  command.option("--max-shard-size", "SIZE", given->max_shard_size,
                 "Split safetensors into shards of at most SIZE (5GB), with an index");
  command.option("--base", "FILE", given->base,
                 "Store only the differences from this ckz in the destination's directory");
  command.option("--like", "FILE", given->like,
                 "Fill this record of a Burn model with the weights");
  command.option("--layout", "burn", given->layout,
                 "Lay the weights out for Burn without a record");
  command.option("--linear", "GLOB", options.matrix_kinds.linear,
                 "For Burn: these layers are Linear");
  command.option("--embedding", "GLOB", options.matrix_kinds.embedding,
                 "For Burn: these layers are Embeddings");
  command.threads(options.work);
  command.examples({
      "ckpt convert run/epoch-3.pt --to ckz",
      "ckpt convert run@best model.safetensors --weights ema --dtype bfloat16",
      "ckpt convert last.ckpt hub/ --select state_dict --strip-prefix model. --max-shard-size 5GB",
      "ckpt convert run/*.pt --to ckz --out-dir archive",
      "ckpt convert weights.pt trained.mpk --like untrained.mpk",
  });
  command.action([given] { return run(*given); });
}

}  // namespace ckpt::cli
