// Lays a snapshot out as lines. Pure.
#pragma once

#include "cli/top/table.h"
#include "cli/top/waits.h"

namespace braid::top {

// What the keys have chosen.
struct View {
  static constexpr size_t kPages = 6;  // everything, the alerts, and each table

  size_t page = 0;
  size_t firstRow = 0;  // on a page of one part
};

struct FrameContent {
  const Snapshot& snapshot;
  const std::vector<RootCause>& roots;
  double stall;
};

// At most `height` lines, shared out among the parts. It moves the view back if that is past the end.
std::vector<TextLine> screenFrame(const FrameContent& content, View& view, size_t width, size_t height);

// For a pipe, with up to `mostRows` of each table.
std::string plainFrame(const FrameContent& content, size_t width, size_t mostRows);

}  // namespace braid::top
