// The caller's side of a call: it says when one begins, and copies between its buffers and the slots.
#pragma once

#include <cstdint>
#include <vector>

#include "collectives/offload/message.h"

namespace braid::offload {

// Messages that make progress together, as those of an NCCL group do. Each to the rank itself has its receive here too.
struct Call {
  std::vector<Message> messages;
  bool isBesideNccl = false;  // NCCL has the rest of its group, and its threads need the cores more
  bool prefilled = false;     // as it begins, the first pass for each other rank is in Slots::toSendFrom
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
  // A call has at most eight unfinished for each rank.
  virtual Ticket copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  virtual bool finished(Ticket ticket) = 0;
  // The call is over when its copies are.
  virtual void endCall() = 0;
};

}  // namespace braid::offload
