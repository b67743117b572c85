#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"

namespace ckpt::io {

// "." for a bare name.
Path directory_of(const Path& path);

// Sorted.
std::vector<std::string> list_directory(const Path& directory);

// Makes changes to the directory's entries durable, where the file system has a way to.
void sync_directory(const Path& directory);
// Durably, parents included.
void make_directories(const Path& directory);

// These return false if the path was already gone. remove_tree() never follows a link.
bool remove_file(const Path& path);
bool remove_tree(const Path& path);

// Atomic, but durable only after sync_directory(). Without `replace`, a taken name is EEXIST.
void rename(const Path& from, const Path& to, bool replace);

// A hard link, durable only after sync_directory(). False if the file system has none.
bool add_name(const Path& file, const Path& name);
Path read_link(const Path& link);
// Where `path` leads if it is a link, and otherwise `path`.
Path follow_links(Path path);
// Atomic, but durable only after sync_directory().
void replace_link(const Path& link, const Path& target);

// Whether a name taken from a file means an entry of the directory itself.
bool is_plain_name(std::string_view name);

}  // namespace ckpt::io
