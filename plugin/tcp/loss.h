#pragma once

#include <cstdint>

#include "base/descriptor.h"

namespace braid::tcp {

// How many segments a socket has received out of order. Always 0 before Linux 5.4.
uint32_t segmentsOutOfOrder(const Descriptor& socket);

}  // namespace braid::tcp
