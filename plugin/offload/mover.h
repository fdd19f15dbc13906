// The caller's side of an all-to-all: it says when a call begins, and copies between its buffers and the planes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace braid::offload {

struct Call {
  struct Blocks {
    std::span<const std::byte> sent;
    std::span<std::byte> received;
  };

  std::vector<Blocks> byPeer;
  bool prefilled = false;  // as it begins, each other rank's first pass is in its send slot of plane 0
};

// All workers use it at once.
class Mover {
 public:
  using Ticket = uint64_t;
  static constexpr Ticket kNoCopy = 0;  // always finished

  // When the next call may begin.
  enum class Outlook { kAfterWake, kAnyTime, kSoon };

  virtual ~Mover() = default;

  virtual Outlook outlook() const = 0;
  // Null until the call with this number, from 1, has begun. Only one runs at a time.
  virtual const Call* call(uint64_t number) = 0;
  // A call has at most four unfinished for each rank.
  virtual Ticket copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  virtual bool finished(Ticket ticket) = 0;
  // The call is over when its copies are.
  virtual void endCall() = 0;
};

}  // namespace braid::offload
