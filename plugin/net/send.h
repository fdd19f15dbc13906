#pragma once

#include "net/connection.h"

namespace braid {

// A message that has met its buffer.
struct Send : Request {
  const std::byte* data = nullptr;
  uint32_t size = 0;
  const Memory* memory = nullptr;  // null once done
  Sequence buffer = 0;
  Advert advert;
  RouteMask routes = 0;  // those that may touch both buffers

  uint32_t cutBytes = 0;       // that have a route
  uint32_t releasedBytes = 0;  // that are in slices
  uint32_t slices = 0;
  uint32_t undelivered = 0;
};

}  // namespace braid
