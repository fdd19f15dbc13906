// Staging in virtual time. Its "GPU memory" is ordinary, and a copy happens only at some later poll.
#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "common/error.h"
#include "net/staging/staging.h"
#include "net/staging/window_copier.h"
#include "net/transport/verbs/nic.h"
#include "random.h"

namespace braid::fabric {

// Of both ranks.
struct StagingState {
  std::shared_ptr<void> hold() {
    ++holds;
    return {this, [](StagingState* state) { --state->holds; }};
  }

  bool hasRoomForContext = true;
  uint64_t copiedBytes = 0;
  int holds = 0;  // on pages and contexts
};

class SlowStaging final : public gpu::Staging {
 public:
  SlowStaging(Random& random, StagingState& state) : random_(random), state_(state) {}

  std::shared_ptr<gpu::BounceBuffer> bounceBuffer(std::span<std::byte> device) override {
    std::shared_ptr<BounceBuffer>& bounce = bounces_[device.data()];
    if (!bounce) bounce = std::make_shared<BounceBuffer>(device, state_);
    return bounce;
  }

  std::shared_ptr<gpu::WindowCopier> windowCopier(const std::byte* /*device*/) override {
    std::shared_ptr<gpu::WindowCopier> copier = copier_.lock();
    if (!copier) copier_ = copier = std::make_shared<gpu::WindowCopier>(std::make_unique<Context>(*this));
    return copier;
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
      return state_.hold();
    }
    Hold holdPages() override {
      Hold hold = pages_.lock();
      if (!hold) pages_ = hold = state_.hold();
      return hold;
    }
    void requireHeld() const {
      if (pages_.expired()) throw std::logic_error("a copy uses pages that nobody holds");
    }

   private:
    StagingState& state_;
    std::span<std::byte> device_;
    verbs::OwnPages<std::byte> host_;
    std::weak_ptr<void> pages_;
  };

  class Copies final : public gpu::Copies {
   public:
    explicit Copies(SlowStaging& owner) : owner_(owner) {}

    Ticket download(const gpu::BounceBuffer& bounce, const std::byte* device, size_t size) override {
      return add({bounce.of(device), device, size, &bounce});
    }
    Ticket upload(const gpu::BounceBuffer& bounce, std::byte* device, size_t size) override {
      return add({device, bounce.of(device), size, &bounce});
    }
    bool finished(Ticket ticket) override {
      for (; !queue_.empty() && owner_.random_.oneIn(2); queue_.pop_front(), ++done_) {
        static_cast<const BounceBuffer*>(queue_.front().bounce)->requireHeld();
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
      const gpu::BounceBuffer* bounce;
    };

    Ticket add(Copy copy) {
      queue_.push_back(copy);
      return done_ + queue_.size();
    }

    SlowStaging& owner_;
    std::deque<Copy> queue_;
    Ticket done_ = 0;
  };

  class Stream final : public gpu::CopyStream {
   public:
    explicit Stream(Random& random) : random_(random) {}

    void download(std::span<const Copy> copies) override { upload(copies); }
    void upload(std::span<const Copy> copies) override {
      for (const int index : random_.permutation(static_cast<int>(copies.size())))
        queue_.emplace_back([one = copies[index]] { std::memcpy(one.to, one.from, one.size); });
    }
    void store(std::span<const Store> stores) override {
      for (const Store one : stores) queue_.emplace_back([one] { std::memcpy(one.device, &one.value, one.bytes); });
    }
    uint64_t mark() override {
      queue_.emplace_back([this] { ++reached_; });
      return ++marks_;
    }
    bool reached(uint64_t mark) override {
      for (; reached_ < mark && !random_.oneIn(4); queue_.pop_front()) queue_.front()();
      return reached_ >= mark;
    }

   private:
    Random& random_;
    std::deque<std::function<void()>> queue_;
    uint64_t marks_ = 0;
    uint64_t reached_ = 0;
  };

  class Context final : public gpu::CopyContext {
   public:
    explicit Context(SlowStaging& owner) : owner_(owner) {}

    std::unique_ptr<gpu::CopyStream> openStream() override { return std::make_unique<Stream>(owner_.random_); }
    std::shared_ptr<void> pin(std::span<std::byte> /*pages*/) override { return owner_.state_.hold(); }

   private:
    SlowStaging& owner_;
  };

  Random& random_;
  StagingState& state_;
  std::map<std::byte*, std::shared_ptr<BounceBuffer>> bounces_;
  std::weak_ptr<gpu::WindowCopier> copier_;
};

}  // namespace braid::fabric
