// How `gc` and `inspect` both put a catalog into words and into JSON.
#pragma once

#include <ckpt/run.h>

#include <chrono>
#include <string>

namespace ckpt::cli {

// "PyTorch Lightning", or several with commas between them.
std::string layouts_in(const Catalog& catalog);
// Its name, and how many more parts it has.
std::string title_of(const RunEntry& entry);
Map entry_to_json(const RunEntry& entry, const std::string& series);

// "90m", "1d12h"; the units are s, m, h, d and w. Throws `mismatch`.
std::chrono::seconds parse_duration(const std::string& text);
// In its largest whole unit: "3h".
std::string rounded_duration(std::chrono::seconds duration);

}  // namespace ckpt::cli
