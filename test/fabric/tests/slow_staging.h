// Staging in virtual time. Its "GPU memory" is ordinary, and a copy happens only at some later poll.
#pragma once

#include <cstring>
#include <deque>
#include <vector>

#include "common/error.h"
#include "net/staging/staging.h"
#include "net/transport/verbs/nic.h"
#include "random.h"

namespace braid::fabric {

// Of both ranks.
struct StagingState {
  bool hasRoomForContext = true;
  uint64_t copiedBytes = 0;
  int holds = 0;  // on pages and contexts
};

class SlowStaging final : public gpu::Staging {
 public:
  SlowStaging(Random& random, StagingState& state) : random_(random), state_(state) {}

  // Each rank registers one range.
  std::shared_ptr<gpu::BounceBuffer> bounceBuffer(std::span<std::byte> device) override {
    if (!bounce_) bounce_ = std::make_shared<BounceBuffer>(device, state_);
    return bounce_;
  }

  std::unique_ptr<gpu::Copies> openCopies() override { return std::make_unique<Copies>(*this); }

 private:
  class BounceBuffer final : public gpu::BounceBuffer {
   public:
    BounceBuffer(std::span<std::byte> device, StagingState& state)
        : state_(state),
          device_(device),
          host_(static_cast<std::byte*>(std::aligned_alloc(verbs::pageBytes(), device.size()))) {}
    std::span<std::byte> devicePages() const override { return device_; }
    std::span<std::byte> hostPages() const override { return {host_.get(), device_.size()}; }

    Hold isolate(bool essential) override {
      if (!state_.hasRoomForContext && !essential) throw Error(Fault::kSystem, "the GPU is full");
      return counted();
    }
    Hold holdPages() override {
      Hold hold = pages_.lock();
      if (!hold) pages_ = hold = counted();
      return hold;
    }
    void requireHeld() const {
      if (pages_.expired()) throw std::logic_error("a copy uses pages that nobody holds");
    }

   private:
    Hold counted() {
      ++state_.holds;
      return {&state_, [](StagingState* state) { --state->holds; }};
    }

    StagingState& state_;
    std::span<std::byte> device_;
    verbs::OwnPages<std::byte> host_;
    std::weak_ptr<void> pages_;
  };

  class Copies final : public gpu::Copies {
   public:
    explicit Copies(SlowStaging& owner) : owner_(owner) {}

    Ticket download(const gpu::BounceBuffer& bounce, const std::byte* device, size_t size) override {
      return add({bounce.of(device), device, size});
    }
    Ticket upload(const gpu::BounceBuffer& bounce, std::byte* device, size_t size) override {
      return add({device, bounce.of(device), size});
    }
    bool finished(Ticket ticket) override {
      for (; !queue_.empty() && owner_.random_.oneIn(2); queue_.pop_front(), ++done_) {
        owner_.bounce_->requireHeld();
        std::memcpy(queue_.front().to, queue_.front().from, queue_.front().size);
        owner_.state_.copiedBytes += queue_.front().size;
      }
      return ticket <= done_;
    }
    void cancel() override { queue_.clear(); }
    void settle() const override {}

   private:
    struct Copy {
      std::byte* to;
      const std::byte* from;
      size_t size;
    };

    Ticket add(Copy copy) {
      queue_.push_back(copy);
      return done_ + queue_.size();
    }

    SlowStaging& owner_;
    std::deque<Copy> queue_;
    Ticket done_ = 0;
  };

  Random& random_;
  StagingState& state_;
  std::shared_ptr<BounceBuffer> bounce_;
};

}  // namespace braid::fabric
