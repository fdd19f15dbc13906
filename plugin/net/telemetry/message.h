// What the watchers know of requests and their messages.
#pragma once

#include <cstddef>

#include "common/clock.h"

namespace braid::watch {

// A part of each request, whose address also names it.
struct Mark {
  bool watched = false;
  Time takenAt{};
};

struct Message {
  size_t bytes = 0;  // of a receive, its buffer's
  int tag = 0;
  void* profilerParent = nullptr;  // the caller's handle for it
};

}  // namespace braid::watch
