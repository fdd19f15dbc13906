// Staging in virtual time. Its "GPU memory" is ordinary, and a copy happens only at some later poll.
#pragma once

#include <cstring>
#include <deque>
#include <vector>

#include "net/staging/staging.h"
#include "net/transport/verbs/nic.h"
#include "random.h"

namespace braid::fabric {

class SlowStaging final : public gpu::Staging {
 public:
  SlowStaging(Random& random, uint64_t& copiedBytes) : random_(random), copiedBytes_(copiedBytes) {}

  // Each rank registers one range.
  std::shared_ptr<gpu::BounceBuffer> bounceBuffer(std::span<std::byte> device) override {
    if (!bounce_) bounce_ = std::make_shared<BounceBuffer>(device);
    return bounce_;
  }

  std::unique_ptr<gpu::Copies> openCopies() override { return std::make_unique<Copies>(*this); }

 private:
  class BounceBuffer final : public gpu::BounceBuffer {
   public:
    explicit BounceBuffer(std::span<std::byte> device)
        : device_(device), host_(static_cast<std::byte*>(std::aligned_alloc(verbs::pageBytes(), device.size()))) {}
    std::span<std::byte> devicePages() const override { return device_; }
    std::span<std::byte> hostPages() const override { return {host_.get(), device_.size()}; }

   private:
    std::span<std::byte> device_;
    verbs::OwnPages<std::byte> host_;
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
        std::memcpy(queue_.front().to, queue_.front().from, queue_.front().size);
        owner_.copiedBytes_ += queue_.front().size;
      }
      return ticket <= done_;
    }
    void cancel() override { queue_.clear(); }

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
  uint64_t& copiedBytes_;
  std::shared_ptr<BounceBuffer> bounce_;
};

}  // namespace braid::fabric
