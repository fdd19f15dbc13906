#pragma once

#include "base/ring.h"
#include "verbs/bundle.h"

namespace braid::verbs {

// A completion does not prove that a write has reached GPU memory. A read through the same NIC does, because PCIe
// keeps it behind earlier writes. So a flush reads through every NIC that has delivered since its own last read.
class Flusher {
 public:
  explicit Flusher(const Bundles& routes);

  void onSlice(uint32_t route) { unflushed_ |= 1U << route; }
  void onRead(uint32_t route) { readers_[route].tickets.pop(); }

  // The caller has at most kMaxReceives flushes under way. A flush also waits for all earlier ones, which may cover
  // its slices.
  uint64_t start(const std::byte* data, const Memory& memory);
  bool finished(uint64_t ticket) const;

 private:
  struct alignas(4096) Sink {
    std::byte byte;
  };
  struct Reader {
    Owned<ibv_mr> sinkRegion;
    Ring<uint64_t, kMaxReceives> tickets;
  };

  const Bundles& routes_;
  std::unique_ptr<Sink> sink_;
  std::vector<Reader> readers_;
  RouteMask unflushed_ = 0;
  uint64_t lastTicket_ = 0;
};

}  // namespace braid::verbs
