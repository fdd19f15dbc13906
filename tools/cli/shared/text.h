// The text that every command reads and writes: errors, flags, and figures short enough for a column.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/text.h"

namespace braid {

template <class Range>
std::string joined(const Range& items, std::string_view separator) {
  std::string list;
  for (const auto& item : items) appendItem(list, text("{}", item), separator);
  return list;
}

// The first `most`, and a count of the rest: "a, b, c and 4 more".
std::string abridged(const std::vector<std::string>& names, size_t most);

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

// Each byte outside printable ASCII becomes \xNN. What is left cannot steer a terminal, and takes a column a byte.
std::string plainAscii(std::string_view raw);

// Three digits and a power of 1000: "0", "999", "12.3k", "4.00G".
std::string shortNumber(double value);

// "850ns", "12.3us", "4.00ms", "59.0s", "12m05s", "3h20m".
std::string shortTime(double seconds);

// "1 route", "2 routes".
std::string counted(uint64_t count, std::string_view one, std::string_view many = {});

}  // namespace braid
