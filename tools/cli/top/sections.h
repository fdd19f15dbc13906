// The parts of a frame, each with its worst rows first. Pure.
#pragma once

#include <functional>

#include "cli/top/table.h"
#include "cli/top/waits.h"

namespace braid::top {

// It refers to its snapshot, and formats only the rows that are asked for.
struct Section {
  std::string_view subject;  // in the plural
  size_t rows = 0;
  std::vector<TableColumn> columns;
  std::function<void(size_t row, TextTable& table)> addRow;
};

// Processes, rails, peers and routes. Waits count from `stall` seconds on.
std::vector<Section> sectionsOf(const Snapshot& snapshot, double stall);

struct Alert {
  Tone tone;
  std::string words;
};

// What is wrong, in sentences.
std::vector<Alert> alertsOf(const Snapshot& snapshot, const std::vector<RootCause>& roots);

}  // namespace braid::top
