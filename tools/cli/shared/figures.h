// Numbers and names, short enough for a column in a terminal.
#pragma once

#include <string>
#include <string_view>

#include "common/text.h"

namespace braid {

// Each byte outside printable ASCII becomes \xNN. What is left cannot steer a terminal, and takes a column a byte.
std::string plainAscii(std::string_view raw);

// Three digits and a power of 1000: "0", "999", "12.3k", "4.00G".
std::string shortNumber(double value);

// "850ns", "12.3us", "4.00ms", "59.0s", "12m05s", "3h20m".
std::string shortTime(double seconds);

// "1 route", "2 routes".
std::string counted(uint64_t count, std::string_view one, std::string_view many = {});

}  // namespace braid
