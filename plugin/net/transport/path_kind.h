#pragma once

namespace braid {

// What a sender has learnt of a route's way through the network.
enum class PathKind {
  kNear,   // within one data centre
  kLossy,  // the same, on a rail that has lately lost packets
  kFar,    // here loss need not mean an overflow
};

}  // namespace braid
