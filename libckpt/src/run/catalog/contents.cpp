#include "run/catalog/contents.h"

#include <ckpt/anatomy.h>
#include <ckpt/cast.h>
#include <ckpt/recover.h>
#include <ckpt/writer.h>

#include "container/base.h"
#include "core/bytes.h"
#include "formats/gzip/gzip.h"
#include "io/input.h"
#include "run/catalog/layouts/layout.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

void read_summaries(const Checkpoint& checkpoint, Contents& contents) {
  std::uint64_t count = 0;
  for (const NamedTensor& named : tensors(checkpoint.root)) {
    if (!named.tensor().source) continue;
    const std::optional<Summary> summary = named.tensor().source->summary();
    if (!summary || summary->dtype != named.tensor().dtype) return;
    count += shows_divergence(named.path, summary->finiteness) ? 1 : 0;
    contents.holds_nan |= summary->finiteness == Finiteness::has_nan;
  }
  contents.non_finite = count;
}

// The scores that training scripts put beside the weights: "val_loss", timm's "metric".
void read_scores(const Node& node, Metrics& metrics) {
  if (!node.is(Kind::map)) return;
  for (const auto& [key, value] : node.map()) {
    const std::string text = lower_case(text_in(key));
    if (!sounds_like_metric(text.substr(text.find_last_of("_/") + 1))) continue;
    if (has_word(text, "best")) continue;  // The best so far, not this checkpoint's own.
    if (const auto score = number_in(value)) metrics.emplace(key.as_text(), *score);
  }
}

bool is_from_training(const Checkpoint& checkpoint, const Anatomy& anatomy) {
  const auto is_telling = [](const Section& section) {
    return section.role == Role::optimizer || section.role == Role::scheduler ||
           section.role == Role::scaler || section.role == Role::average;
  };
  const auto is_parameter = [](const NamedTensor& named) {
    return std::ranges::any_of(std::array{"weight", "bias", "kernel", "model", "params"},
                               [&](const char* word) { return has_word(named.path, word); });
  };
  return anatomy.step() || anatomy.epoch() || !anatomy.framework().empty() ||
         std::ranges::any_of(anatomy.sections(), is_telling) ||
         std::ranges::any_of(tensors(checkpoint.root), is_parameter);
}

Contents describe(const Checkpoint& checkpoint) {
  if (!checkpoint.base.empty()) checkpoint.audit();  // Looks for the base.
  const Anatomy anatomy(checkpoint);
  Contents contents{.record = Record::from_metadata(checkpoint.metadata),
                    .step = anatomy.step(),
                    .metrics = metrics_in(field(checkpoint.metadata, "metrics")),
                    .is_ckz = checkpoint.format == Format::ckz,
                    .base = checkpoint.base,
                    .resumable = anatomy.can_resume(),
                    .only_optimizer = anatomy.has(Role::optimizer) && !anatomy.can_resume(),
                    .from_training = is_from_training(checkpoint, anatomy)};
  if (checkpoint.metadata.find(kRecoveredKey)) {
    contents.condition = Condition::damaged;
    contents.problem = "it lost tensors in recovery";
    contents.recovered = true;
  }
  if (contents.is_ckz) read_summaries(checkpoint, contents);
  if (contents.record) return contents;
  contents.stated_metrics = contents.metrics;
  contents.metrics.merge(metrics_in(field(checkpoint.root, "metrics")));
  read_scores(checkpoint.root, contents.metrics);
  read_scores(field(checkpoint.root, "extra_state"), contents.metrics);
  read_lightning_state(checkpoint.root, contents);
  return contents;
}

// A ckz that has lost its end still starts with its metadata.
std::optional<Record> salvage_record(const io::Path& path) {
  try {
    return Record::from_metadata(Reader(path).metadata());
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

bool shows_divergence(std::string_view path, Finiteness finiteness) {
  return finiteness == Finiteness::has_nan ||
         (finiteness == Finiteness::has_infinity && !path.starts_with("callbacks/"));
}

Condition condition_after(const Error& error) {
  return error.kind() == ErrorKind::corrupt ? Condition::damaged : Condition::unreadable;
}

Contents read_contents(const io::Path& path) {
  try {
    return describe(open(path));
  } catch (const Error& error) {
    Contents contents{.condition = condition_after(error),
                      .problem = error.cause(),
                      .unknown_format = error.kind() == ErrorKind::unsupported};
    if (path.extension() == ".ckz") contents.record = salvage_record(path);
    return contents;
  }
}

bool is_bare_burn_record(const io::Path& path) {
  // A map of three entries; whatever libckpt adds would be a fourth.
  constexpr std::string_view kStart = "\x83\xa8metadata";
  try {
    std::string start(kStart.size(), '\0');
    io::read_fully(*formats::gzip::inflate(io::file_source(io::File::open(path))),
                   mutable_bytes_of(start));
    return start == kStart;
  } catch (const Error&) {
    return false;
  }
}

std::optional<std::string> base_needed_by(const io::Path& file) {
  try {
    return container::base_of(file);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) return std::nullopt;
    return "";
  }
}

std::optional<double> number_in(const Node& node) {
  if (is_number(node)) return node.as_real();
  if (!node.is(Kind::tensor)) return std::nullopt;
  const Tensor& tensor = node.tensor();
  if (!tensor.source || value_count(tensor.dtype, tensor.source->size()) != 1) return std::nullopt;
  double value = 0;
  widen(tensor.dtype, bytes_of(tensor.source->read_all()), std::span(&value, 1));
  return value;
}

}  // namespace ckpt::catalog
