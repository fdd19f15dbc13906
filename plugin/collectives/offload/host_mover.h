#pragma once

#include <atomic>
#include <cstring>

#include "collectives/offload/mover.h"

namespace braid::offload {

// For buffers in host memory, which the workers copy themselves.
class HostMover final : public Mover {
 public:
  // Only while it is idle. The call must last until it is so again.
  void begin(const Call& call) {
    call_ = &call;
    ++begun_;
  }
  bool isIdle() const { return ended_ == begun_; }
  uint64_t copies() const { return copies_; }

  Outlook outlook() const override { return isIdle() ? Outlook::kAfterWake : Outlook::kSoon; }
  const Call* call(uint64_t number) override { return begun_ == number ? call_ : nullptr; }
  Ticket copy(std::byte* to, const std::byte* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
    return ++copies_;
  }
  bool finished(Ticket /*ticket*/) override { return true; }
  void endCall() override { ++ended_; }

 private:
  const Call* call_ = nullptr;
  std::atomic<uint64_t> begun_{0};
  std::atomic<uint64_t> ended_{0};
  std::atomic<uint64_t> copies_{0};
};

}  // namespace braid::offload
