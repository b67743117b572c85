// One libFuzzer program for all targets; CKPT_FUZZ_TARGET names the one to run.
#include <fmt/core.h>

#include <cstdlib>
#include <map>

#include "targets.h"

namespace ckpt::fuzz {
namespace {

using Target = void (*)(std::string_view input);

// Each has its seeds in fuzz/corpus/NAME.
Target chosen_target() {
  const std::map<std::string_view, Target> targets{{"burn", read_burn},
                                                   {"ckz", read_ckz},
                                                   {"codec", code_block},
                                                   {"directory", read_directory},
                                                   {"pickle", read_file},
                                                   {"round_trip", write_then_read},
                                                   {"safetensors", read_safetensors},
                                                   {"zip", read_archive}};
  const char* name = std::getenv("CKPT_FUZZ_TARGET");
  const auto found = targets.find(name ? name : "");
  require(found != targets.end(), "CKPT_FUZZ_TARGET names no target");
  return found->second;
}

struct MemoryOutput final : OutputStream {
  std::string name() const override { return "memory"; }
  void write(Bytes more) override { bytes += text_of(more); }
  void commit() override {}

  std::string bytes;
};

}  // namespace

void require(bool holds, std::string_view otherwise) {
  if (holds) return;
  fmt::print(stderr, "finding: {}\n", otherwise);
  std::abort();
}

bool attempt(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    require(printable(message) == message, "a message is not safe to print");
    return false;
  }
}

std::string written_by(const std::function<void(OutputStream&)>& write) {
  MemoryOutput output;
  write(output);
  return std::move(output.bytes);
}

SourcePtr source_of(std::string_view bytes) {
  const auto copy = std::make_shared<const std::vector<char>>(bytes.begin(), bytes.end());
  return borrow(std::as_bytes(std::span(*copy)), copy);
}

}  // namespace ckpt::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const ckpt::fuzz::Target target = ckpt::fuzz::chosen_target();
  target({data, size});
  return 0;
}
