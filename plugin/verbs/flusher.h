#pragma once

#include "common/ring.h"
#include "verbs/bundle.h"

namespace braid::verbs {

// A completion does not prove that a write has reached GPU memory. A read through the same NIC does, because PCIe
// keeps it behind earlier writes. So a flush reads through every NIC that has delivered since its own last read.
class Flusher {
 public:
  explicit Flusher(const Bundles& routes) : routes_(routes), reading_(routes.size()) {}

  void onSlice(uint32_t route) { unflushed_ |= 1U << route; }
  void onRead(uint32_t route) { reading_[route].pop(); }
  // Its queue pairs are reset. That takes a round trip to the NIC, and far longer than a write's way to the GPU.
  void onFence(uint32_t route) { reading_[route] = {}; }

  // The caller has at most kMaxReceives flushes under way. A flush also waits for all earlier ones, which may cover
  // its slices.
  uint64_t start(const std::byte* data, const Memory& memory);
  bool finished(uint64_t ticket) const;

 private:
  using Tickets = Ring<uint64_t, kMaxReceives>;

  const Bundles& routes_;
  std::vector<Tickets> reading_;  // for each route
  RouteMask unflushed_ = 0;
  uint64_t lastTicket_ = 0;
};

}  // namespace braid::verbs
