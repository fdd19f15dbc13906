// The caller's side of a call: it says when one begins, and copies between its buffers and the slots.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <vector>

#include "collectives/offload/message.h"

namespace braid::offload {

// Messages that make progress together, as those of an NCCL group do. Each to the rank itself has its receive here too.
struct OffloadCall {
  std::vector<P2pMessage> messages;
  bool isBesideNccl = false;  // NCCL has the rest of its group, and its threads need the cores more
  bool prefilled = false;     // as it begins, the first pass for each other rank is in Slots::toSendFrom
};

// All workers use it at once.
class CopyEngine {
 public:
  using CopyTicket = uint64_t;
  static constexpr CopyTicket kNoCopy = 0;  // always finished

  // When the next call may begin.
  enum class NextCall { kAfterWake, kAnyTime, kSoon };

  virtual ~CopyEngine() = default;

  virtual NextCall nextCall() const = 0;
  // Null until the call with this number, from 1, has begun. Only one runs at a time.
  virtual const OffloadCall* call(uint64_t number) = 0;
  // A call has at most eight unfinished for each rank.
  virtual CopyTicket copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  virtual bool finished(CopyTicket ticket) = 0;
  // The call is over when its copies are.
  virtual void endCall() = 0;
};

// For buffers in host memory, which the workers copy themselves.
class HostCopyEngine final : public CopyEngine {
 public:
  // Only while it is idle. The call must last until it is so again.
  void begin(const OffloadCall& call) {
    call_ = &call;
    ++begun_;
  }
  bool isIdle() const { return ended_ == begun_; }
  uint64_t copies() const { return copies_; }

  NextCall nextCall() const override { return isIdle() ? NextCall::kAfterWake : NextCall::kSoon; }
  const OffloadCall* call(uint64_t number) override { return begun_ == number ? call_ : nullptr; }
  CopyTicket copy(std::byte* to, const std::byte* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
    return ++copies_;
  }
  bool finished(CopyTicket /*ticket*/) override { return true; }
  void endCall() override { ++ended_; }

 private:
  const OffloadCall* call_ = nullptr;
  std::atomic<uint64_t> begun_{0};
  std::atomic<uint64_t> ended_{0};
  std::atomic<uint64_t> copies_{0};
};

}  // namespace braid::offload
