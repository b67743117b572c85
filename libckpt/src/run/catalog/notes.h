// The hidden files beside a checkpoint: ".NAME.ckpt-pin" and ".NAME.ckpt-metrics". Their writers
// hold a shared lock on the checkpoint, and whoever removes it reads them under an exclusive one.
#pragma once

#include <ckpt/run.h>

#include <string>
#include <string_view>

#include "io/file.h"

namespace ckpt::catalog {

inline constexpr std::string_view kPinSuffix = ".ckpt-pin";
inline constexpr std::string_view kMetricsSuffix = ".ckpt-metrics";

std::string note_name(std::string_view checkpoint, std::string_view suffix);
io::Path note_path(const io::Path& checkpoint, std::string_view suffix);

// None if the note is missing, or was meant for an earlier checkpoint of that name.
Metrics read_late_metrics(const io::Path& checkpoint, const Record& record);

}  // namespace ckpt::catalog
