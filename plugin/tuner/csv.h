// Rows and whole numbers of a CSV file, as people and spreadsheets write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace braid::tuner {

struct CsvRow {
  int line;
  char separator;
  std::vector<std::string> fields;  // trimmed and unquoted; the first and the last are not empty
};

// The rows of decoded text that hold more than comments and separators. Each is one line.
std::vector<CsvRow> splitCsv(std::string_view content);

struct CsvNumber {
  bool negative;
  uint64_t magnitude;
};

// Such as -1, 1024.0, 1,048,576 or 64KiB. Throws the cause and the fix if the value is in any doubt.
CsvNumber parseCsvNumber(std::string_view field, char separator);

}  // namespace braid::tuner
