#pragma once

#include <ckpt/error.h>
#include <fmt/core.h>

#include <optional>
#include <utility>

namespace ckpt {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> cause, Args&&... args) {
  throw Error(kind, fmt::format(cause, std::forward<Args>(args)...));
}

// Runs `action`, naming `file` in any Error that names none yet.
template <class Action>
decltype(auto) naming_file(std::string_view file, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const Error& error) {
    throw error.in_file(file);
  }
}

// Runs `action`, naming `path` in any Error that names none yet.
template <class Action>
decltype(auto) naming_path(std::string_view path, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw error.at_path(path);
  }
}

// Returns the damage that `action` runs into.
template <class Action>
std::optional<Error> damage_in(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    return error;
  }
  return std::nullopt;
}

// Runs `action` on nodes that came from a file, where a missing key or a wrong kind is damage.
template <class Action>
decltype(auto) expecting_structure(std::string_view what, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const Error& error) {
    const bool malformed =
        error.kind() == ErrorKind::mismatch || error.kind() == ErrorKind::not_found;
    if (!malformed || error.system_code() != 0) throw;
    fail(ErrorKind::corrupt, "{} is malformed: {}", what, error.cause());
  }
}

}  // namespace ckpt
