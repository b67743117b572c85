// Numbers as people read them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ckpt::cli {

// "4.1 GiB"
std::string human_bytes(std::uint64_t bytes);
// "124.4 M"
std::string human_count(std::uint64_t count);
// "1 tensor", "2 tensors"
std::string counted(std::uint64_t count, std::string_view noun);
// Three significant digits; nothing for NaN.
std::string figure(double value);
// "12.5%". Only none is "0%", and only all is "100%".
std::string percentage(std::uint64_t part, std::uint64_t whole);
// A bar for each height from 0 to 1, and a space for NaN.
std::string bars(std::span<const double> heights);

// "layer2" comes before "layer10".
bool natural_less(const std::string& left, const std::string& right);

}  // namespace ckpt::cli
