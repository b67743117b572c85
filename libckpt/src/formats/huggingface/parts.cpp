#include "formats/huggingface/parts.h"

#include "core/fail.h"

namespace ckpt::formats::huggingface {

void Parts::add(const Checkpoint& part) {
  files_.insert(files_.end(), part.files.begin(), part.files.end());
  stored_size_ += part.stored_size;
  checksummed_ = checksummed_ && part.checksummed;
  if (!part.audit) return;
  const std::string name = part.files.empty() ? "" : part.files.front().string();
  audits_.emplace_back([name, audit = part.audit] { naming_file(name, audit); });
}

Checkpoint Parts::finish(Checkpoint whole, Format format) && {
  whole.format = format;
  whole.files = std::move(files_);
  whole.stored_size = stored_size_;
  whole.checksummed = checksummed_;
  whole.audit = [audits = std::move(audits_)] {
    for (const auto& audit : audits) audit();
  };
  return whole;
}

}  // namespace ckpt::formats::huggingface
