#pragma once

namespace braid {

// A receive with this tag stays posted whether or not anything is due, so it is no wait for the peer. NCCL's tags are
// never negative.
inline constexpr int kPersistentTag = -2;

}  // namespace braid
