// A user's text file, as editors and spreadsheets save it.
#pragma once

#include "common/error.h"

namespace braid {

inline constexpr size_t kMostFileBytes = size_t{4} << 20;

// The bytes of a regular file. `advice` ends the error if there is no such file.
std::string readSmallFile(const std::string& path, std::string_view advice, size_t mostBytes = kMostFileBytes);

// Turns UTF-8 or UTF-16 into UTF-8 with no byte-order mark, and with '\n' for every kind of line end. Other bytes are
// an error, which gives `name` and the line.
std::string decodeText(std::string_view content, std::string_view name);

// "<name>:<line>: <message>", fit for a log line whatever the message quotes.
Error errorInFile(std::string_view name, size_t line, std::string_view message);

}  // namespace braid
