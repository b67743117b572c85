// Reading zip files. Opening one reads only its directory.
#pragma once

#include <memory>
#include <memory_resource>
#include <optional>
#include <unordered_map>
#include <vector>

#include "formats/input.h"

namespace ckpt::formats::zip {

struct Entry {
  std::string_view name;
  std::uint64_t header_offset = 0, stored_size = 0, size = 0;
  std::uint32_t crc = 0;  // torch.save writes 0 for "not computed".
  std::uint16_t method = 0;
  bool encrypted = false;
};

// Whether it starts or ends as a zip file does.
bool is_archive(const Input& input);

// The name of the first entry, if the start of the file shows it.
std::string_view first_name(const Input& input);

class Inflater;

// Hold it by shared_ptr: the sources that it gives keep it alive.
class Archive : public std::enable_shared_from_this<Archive> {
 public:
  Archive(const Input& input, const OpenOptions& options);
  ~Archive();

  const std::vector<Entry>& entries() const { return entries_; }
  const Entry* find(std::string_view name) const;
  bool checksummed() const;

  // The entry's bytes, checked against its CRC as they are read.
  SourcePtr open(const Entry& entry) const;
  // For small entries: all the bytes, checked.
  std::string read(const Entry& entry) const;
  // Up to `count` bytes from the start, without inflating or checking the rest.
  std::string peek(const Entry& entry, std::size_t count) const;
  std::optional<std::string> appendix() const;

  // For the sources of entries:
  const SourcePtr& file() const { return file_; }
  // Reads the entry's local header, and fails unless that agrees with the directory.
  std::uint64_t data_offset(const Entry& entry) const;
  Error damage(const Entry& entry, std::string_view what) const;

 private:
  void list_entries(std::uint64_t count);
  void require_readable(const Entry& entry) const;

  SourcePtr file_;
  std::string name_;
  std::uint64_t directory_offset_ = 0;
  std::string directory_;
  std::vector<Entry> entries_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<std::string_view, const Entry*> by_name_{&arena_};
  std::unique_ptr<Inflater> inflater_;
};

using ArchivePtr = std::shared_ptr<const Archive>;

}  // namespace ckpt::formats::zip
