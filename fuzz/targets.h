// What each fuzzer does with its input. Only a ckpt::Error may come out, and only where the target
// does not call require().
#pragma once

#include <ckpt/checkpoint.h>

#include <string>
#include <string_view>

#include "core/bytes.h"

namespace ckpt::fuzz {

void read_ckz(std::string_view input);
void read_file(std::string_view input);
void read_archive(std::string_view input);
void read_safetensors(std::string_view input);
void read_burn(std::string_view input);
void read_directory(std::string_view input);

void code_block(std::string_view input);
void write_then_read(std::string_view input);

// Aborts, and so reports the input, unless `holds`.
void require(bool holds, std::string_view otherwise);

// Runs `action` and returns whether it went through without an Error.
bool attempt(const std::function<void()>& action);

inline const Work kOneThread{.threads = 1};

// The bytes that `write` gives to a stream.
std::string written_by(const std::function<void(OutputStream&)>& write);

// Holds exactly these bytes, so that ASan sees a read past their end.
SourcePtr source_of(std::string_view bytes);

}  // namespace ckpt::fuzz
