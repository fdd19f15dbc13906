#pragma once

#include "net/connection.h"

namespace braid {

// A message that has met its buffer.
struct Send : Request {
  const std::byte* data = nullptr;
  uint32_t size = 0;
  uint32_t undelivered = 0;        // bytes
  const Memory* memory = nullptr;  // null once done
  Sequence buffer = 0;
  RouteMask routes = 0;  // those that it may take without more ado
  Advert advert;
  Stager::Ticket download = 0;  // to its mirror, if it has needed that
};

// Some of a message's bytes, on their way to becoming slices. All but the last start and end on a line.
struct Piece {
  Piece takeFront(uint32_t bytes) {
    length -= bytes;
    return {send, std::exchange(offset, offset + bytes), bytes};
  }

  Send* send = nullptr;
  uint32_t offset = 0;
  uint32_t length = 0;
};

}  // namespace braid
