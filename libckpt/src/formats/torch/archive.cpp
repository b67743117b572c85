#include "formats/torch/archive.h"

#include <algorithm>

#include "core/fail.h"
#include "formats/torch/dialect.h"
#include "formats/torch/extras.h"
#include "formats/torch/modules.h"
#include "formats/torch/script.h"

namespace ckpt::formats::torch {
namespace {

// The folder, with its slash, that directly holds a record of this name.
std::optional<std::string> folder_with(const zip::Archive& archive, std::string_view record) {
  for (const zip::Entry& entry : archive.entries()) {
    const std::size_t length = entry.name.find('/') + 1;
    if (entry.name.substr(length) == record) return std::string(entry.name.substr(0, length));
  }
  return std::nullopt;
}

class Records {
 public:
  Records(zip::ArchivePtr archive, std::string folder)
      : archive_(std::move(archive)),
        folder_(std::move(folder)),
        storages_(archive_->entries().size()) {}

  const zip::Entry* find(std::string_view name) const {
    return archive_->find(folder_ + std::string(name));
  }

  // The pickle `name`.pkl has its storages in the folder `name`.
  Node unpickle(const std::string& name) {
    const SourcePtr bytes = archive_->open(*find(name + ".pkl"));
    bytes->check();
    Dialect dialect([&](const std::string& key, DType,
                        std::uint64_t size) { return storage(name + '/' + key, size); },
                    is_big_endian());
    std::uint64_t position = 0;
    Node root = pickle::load(bytes, position, dialect);
    if (dialect.saw_module()) expose_weights(root);
    return root;
  }

  std::vector<const zip::Entry*> all_but_storages() const {
    std::vector<const zip::Entry*> others;
    for (std::size_t i = 0; i < storages_.size(); ++i) {
      if (!storages_[i] || storages_[i]->size() == 0) others.push_back(&archive_->entries()[i]);
    }
    return others;
  }

 private:
  bool is_big_endian() const {
    const zip::Entry* entry = find("byteorder");
    const std::string order = entry ? archive_->read(*entry) : "little";
    if (order != "little" && order != "big") throw archive_->damage(*entry, "names no byte order");
    return order == "big";
  }

  SourcePtr storage(const std::string& name, std::uint64_t size) {
    const zip::Entry* entry = find(name);
    if (!entry) fail(ErrorKind::corrupt, "the zip record {} of a tensor is missing", name);
    if (entry->size < size) throw archive_->damage(*entry, "is shorter than its tensor");
    SourcePtr& source = storages_[entry - archive_->entries().data()];
    if (!source) source = archive_->open(*entry);
    if (entry->size == size) return source;
    return storage::view(source, {.shape = {size}, .strides = {1}});
  }

  zip::ArchivePtr archive_;
  std::string folder_;
  std::vector<SourcePtr> storages_;  // By entry.
};

// No checksum covers the directory, so a damaged name there could hide a record.
void confirm_names(const zip::Archive& archive, std::span<const zip::Entry* const> entries) {
  for (const zip::Entry* entry : entries) archive.data_offset(*entry);
}

}  // namespace

std::optional<Checkpoint> read_archive(const zip::ArchivePtr& archive) {
  const std::optional<std::string> folder = folder_with(*archive, "data.pkl");
  Records records(archive, folder.value_or(""));
  if (!folder) {
    confirm_names(*archive, records.all_but_storages());
    if (!folder_with(*archive, "model.json")) return std::nullopt;
    fail(ErrorKind::unsupported,
         "is a TorchScript archive of 2019 (PyTorch 1.2 or older), which libckpt does not read; "
         "load it with torch.jit.load in PyTorch 1.3 and save it again");
  }
  Checkpoint checkpoint{.root = records.unpickle("data"),
                        .format = Format::pt,
                        .checksummed = archive->checksummed()};
  if (records.find("constants.pkl")) {
    checkpoint.root = flatten_script(checkpoint.root, records.unpickle("constants"));
    checkpoint.format = Format::torchscript;
  }
  if (const zip::Entry* entry = records.find(kExtrasRecord)) {
    apply_extras(archive->read(*entry), checkpoint);
  }
  std::vector<const zip::Entry*> others = records.all_but_storages();
  confirm_names(*archive, others);
  checkpoint.audit = [archive, others = std::move(others)] {
    for (const zip::Entry* entry : others) archive->open(*entry)->check();
  };
  return checkpoint;
}

}  // namespace ckpt::formats::torch
