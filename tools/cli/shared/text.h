// The text that every command reads and writes.
#pragma once

#include <string>
#include <string_view>

#include "common/text.h"

namespace braid {

template <class Range>
std::string joined(const Range& items, std::string_view separator) {
  std::string list;
  for (const auto& item : items) appendItem(list, text("{}", item), separator);
  return list;
}

// Writes one printable line to standard error, in one piece, since all ranks share it.
void printError(std::string_view line);
// Does so for each of several lines, after "<command>: ".
void printErrors(std::string_view command, std::string_view lines);

// `word` as one word of a POSIX shell, with quotes only if it needs them.
std::string shellQuoted(std::string_view word);

// Reads a whole number from `least` to `most`. `what` is named in the error.
int parseNumber(std::string_view what, std::string_view input, int least, int most);

// The same for a time, which may have a fraction.
double parseSeconds(std::string_view what, const std::string& input, double least, double most);

// Reads "4096", "64K", "1.5M" or "1G", in powers of 1024. `flag` is named in the error.
size_t parseSize(std::string_view flag, const std::string& input);

}  // namespace braid
