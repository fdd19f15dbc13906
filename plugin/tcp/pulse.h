#pragma once

#include "common/descriptor.h"
#include "lane/lanes.h"

namespace braid::tcp {

// From the kernel's counters. A peer that does not read closes its window, which is not waiting for the network.
Pulse pulseOf(const Descriptor& socket);

}  // namespace braid::tcp
