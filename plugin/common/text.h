// Formatting and parsing of short texts.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

std::string formatPacked(fmt::string_view pattern, fmt::format_args args);

// fmt::format, with the formatting code compiled once for the whole library.
template <typename... Args>
std::string text(fmt::format_string<Args...> pattern, Args&&... args) {
  return formatPacked(pattern, fmt::make_format_args(args...));
}

// Makes a user's or a peer's text safe for a log line: control bytes become \xNN.
std::string printable(std::string_view raw);

// For formats that allow nothing but UTF-8: each byte that is not part of a character becomes U+FFFD.
std::string validUtf8(std::string_view raw);

std::string_view trim(std::string_view input);
std::string lowercase(std::string_view input);

// Splits at any of `separators`, trims the parts and drops the empty ones.
std::vector<std::string_view> split(std::string_view input, std::string_view separators);

// Adds `item` to a list in the making.
void appendItem(std::string& list, std::string_view item, std::string_view separator = ", ");

// The whole of `input` as a decimal integer.
std::optional<int64_t> parseInteger(std::string_view input);

}  // namespace braid
