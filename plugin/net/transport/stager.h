#pragma once

#include <memory>

#include "common/error.h"
#include "net/transport/memory.h"

namespace braid {

// One comm's copies between GPU memory and its bounce buffers.
class Stager {
 public:
  using Ticket = gpu::Copies::Ticket;

  explicit Stager(gpu::Staging& staging) : staging_(staging) {}

  static const gpu::BounceBuffer& requireBounce(const Memory& memory) {
    if (memory.bounce) return *memory.bounce;
    throw Error(Fault::kRemote, "only TCP is left, and it cannot carry this GPU memory: {}", memory.whyNoBounce);
  }

  Ticket download(const Memory& memory, std::span<const std::byte> bytes) {
    return copies().download(requireBounce(memory), bytes.data(), bytes.size());
  }
  Ticket upload(const Memory& memory, std::span<std::byte> bytes) {
    return copies().upload(requireBounce(memory), bytes.data(), bytes.size());
  }
  bool finished(Ticket ticket) { return copies_->finished(ticket); }
  void cancel() {
    if (copies_) copies_->cancel();
  }
  void settle() const {
    if (copies_) copies_->settle();
  }

 private:
  gpu::Copies& copies() {
    if (!copies_) copies_ = staging_.openCopies();
    return *copies_;
  }

  gpu::Staging& staging_;
  std::unique_ptr<gpu::Copies> copies_;
};

}  // namespace braid
