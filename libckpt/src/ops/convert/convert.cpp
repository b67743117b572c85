#include <ckpt/convert.h>

#include <cerrno>

#include "container/base.h"
#include "core/fail.h"
#include "core/graph.h"
#include "formats/huggingface/shard_writer.h"
#include "io/directory.h"
#include "ops/convert/plan.h"

namespace ckpt {
namespace {

using io::Path;

// Lets a last check stop the commit, and counts the bytes.
class CheckedOutput final : public OutputStream {
 public:
  CheckedOutput(std::unique_ptr<OutputStream> output, std::function<void()> check)
      : output_(std::move(output)), check_(std::move(check)) {}

  std::uint64_t size() const { return size_; }

  std::string name() const override { return output_->name(); }
  void write(Bytes bytes) override {
    output_->write(bytes);
    size_ += bytes.size();
  }
  void commit() override {
    check_();
    output_->commit();
  }

 private:
  std::unique_ptr<OutputStream> output_;
  std::function<void()> check_;
  std::uint64_t size_ = 0;
};

void collect_tensors(const Node& node, std::vector<const Tensor*>& found) {
  if (node.is(Kind::tensor)) found.push_back(&node.tensor());
  for_each_edge(node, [&](const Node& edge) { collect_tensors(edge, found); });
}

// Pipes and devices are written as they are: they have no directory, and nothing is replaced.
bool is_stream(const Path& destination) {
  if (destination == "-" || destination == "/dev/stdout") return true;
  const std::optional<io::Status> status = io::status_of(destination);
  return status && status->type == io::Status::Type::other;
}

// The files that the result replaces.
std::vector<Path> files_in_the_way(const Conversion& conversion, const ConvertOptions& options) {
  const Path& destination = conversion.destination;
  std::vector<Path> files;
  if (is_stream(destination)) return files;
  if (options.max_shard_size != 0) files = formats::huggingface::existing_shards(destination);
  if (io::link_status_of(destination)) files.push_back(destination);
  if (!files.empty() && !options.replace) {
    throw Error(ErrorKind::io, "already exists; use --force to replace it", EEXIST)
        .in_file(files.front().string());
  }
  return files;
}

Checkpoint open_source(const Conversion& conversion, const ConvertOptions& options) {
  const bool unchanged = options.edits.empty() && options.base.empty();
  OpenOptions opening{.thorough = true,
                      .single_pass = unchanged && saves_in_one_pass(conversion.format),
                      .reads_tensors = true};
  if (!is_stream(conversion.destination)) {
    // Beside the destination, or as near as exists yet.
    opening.spool_directory = io::directory_of(conversion.destination);
    while (!io::status_of(opening.spool_directory)) {
      opening.spool_directory = io::directory_of(opening.spool_directory);
    }
  }
  return open(conversion.source, opening);
}

Checkpoint transform(const Checkpoint& source, const ConvertOptions& options) {
  Checkpoint edited = edit(source, options.edits);
  if (options.burn_layout) return to_burn_layout(edited, options.matrix_kinds);
  if (options.like.empty()) return edited;
  return fill_burn_record(edited, open(options.like), options.matrix_kinds);
}

std::string name_of_source(const Conversion& conversion) {
  return conversion.source == "-" ? "standard input" : conversion.source.string();
}

}  // namespace

Converted convert(const Conversion& conversion, const ConvertOptions& options) {
  const Path& destination = conversion.destination;
  const std::vector<Path> replaced = files_in_the_way(conversion, options);
  const Checkpoint source = open_source(conversion, options);
  for (const Path& file : replaced) ops::require_distinct(source.files, file);

  const std::string source_name = name_of_source(conversion);
  const Checkpoint result = naming_file(source_name, [&] { return transform(source, options); });
  std::vector<const Tensor*> written;
  collect_tensors(result.root, written);
  const auto check_source = [&] {
    naming_file(source_name, [&] {
      for (const Tensor* tensor : written) {
        if (tensor->source) tensor->source->check();
      }
      if (source.audit) source.audit();
    });
  };

  const SaveOptions saving{.format = conversion.format,
                           .replace = options.replace,
                           .permissions = ops::permissions_like(conversion.source, source.files),
                           .base = options.base,
                           .work = options.work};
  Converted converted{.destination = destination, .tensor_count = written.size()};
  converted.source_size = source.stored_size;
  if (conversion.makes_directory) io::make_directories(io::directory_of(destination));
  if (options.max_shard_size != 0) {
    const formats::huggingface::Sharded sharded = formats::huggingface::save_sharded(
        result, destination, options.max_shard_size, saving, check_source);
    converted.destination = sharded.entrance;
    converted.shard_count = sharded.shard_count;
    converted.size = sharded.size;
  } else {
    CheckedOutput output(container::open_destination(destination, saving), check_source);
    save(result, output, saving);
    converted.size = output.size();
  }
  return converted;
}

}  // namespace ckpt
