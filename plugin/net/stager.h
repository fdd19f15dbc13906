#pragma once

#include "common/error.h"
#include "lane/memory.h"

namespace braid {

// One connection's copies between GPU memory and its mirror.
class Stager {
 public:
  using Ticket = gpu::Copies::Ticket;

  explicit Stager(gpu::Staging& staging) : staging_(staging) {}

  // The caller's address, or for GPU memory the mirror's. Throws if there is none.
  static std::byte* onHost(const std::byte* data, const Memory* memory) {
    return memory != nullptr && memory->onGpu ? mirrorOf(*memory).of(data) : const_cast<std::byte*>(data);
  }

  Ticket download(const Memory& memory, std::span<const std::byte> bytes) {
    return copies().download(mirrorOf(memory), bytes.data(), bytes.size());
  }
  Ticket upload(const Memory& memory, std::span<std::byte> bytes) {
    return copies().upload(mirrorOf(memory), bytes.data(), bytes.size());
  }
  bool finished(Ticket ticket) { return copies_->finished(ticket); }
  void cancel() { copies_.reset(); }

 private:
  static const gpu::Mirror& mirrorOf(const Memory& memory) {
    if (memory.mirror) return *memory.mirror;
    throw Error(Fault::kRemote, "only TCP is left, and it cannot carry this GPU memory: {}", memory.whyNoMirror);
  }

  gpu::Copies& copies() {
    if (!copies_) copies_ = staging_.openCopies();
    return *copies_;
  }

  gpu::Staging& staging_;
  std::unique_ptr<gpu::Copies> copies_;
};

}  // namespace braid
