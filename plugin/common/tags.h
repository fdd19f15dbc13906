// The tags of Braid's own messages. NCCL's are never negative.
#pragma once

namespace braid {

// A receive with this tag stays posted whether or not anything is due, so it is no wait for the peer.
inline constexpr int kPersistentTag = -2;
// The payload of a put: as a message, and as an RDMA write, which has a tag only in a trace.
inline constexpr int kPutTag = -3;
inline constexpr int kWriteTag = -4;

}  // namespace braid
