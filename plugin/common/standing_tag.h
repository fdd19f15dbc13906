#pragma once

namespace braid {

// A receive with this tag stands ready whether or not anything is due, so it is no wait for the peer. NCCL's tags are
// never negative.
inline constexpr int kStandingTag = -2;

}  // namespace braid
