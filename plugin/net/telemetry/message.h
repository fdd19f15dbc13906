// What the watchers know of requests and their messages.
#pragma once

#include <cstddef>

#include "common/clock.h"

namespace braid::telemetry {

// A part of each request, whose address also names it.
struct Mark {
  bool watched = false;
  Time takenAt{};
};

struct MessageInfo {
  size_t bytes = 0;  // of a receive, its buffer's
  int tag = 0;
  void* profilerParent = nullptr;  // the caller's handle for it
};

}  // namespace braid::telemetry
