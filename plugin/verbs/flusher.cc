#include "verbs/flusher.h"

#include <algorithm>

namespace braid::verbs {

Flusher::Flusher(const Bundles& routes) : routes_(routes), readers_(routes.size()) {
  for (size_t route = 0; route < routes.size(); ++route) {
    if (routes[route]->loopback() == nullptr) continue;
    if (!sink_) sink_ = std::make_unique<Sink>();
    readers_[route].sinkRegion =
        routes[route]->nic().registerOrdered(sink_.get(), sizeof(Sink), IBV_ACCESS_LOCAL_WRITE);
  }
}

uint64_t Flusher::start(const std::byte* data, const Memory& memory) {
  ++lastTicket_;
  for (size_t route = 0; route < routes_.size(); ++route) {
    const QueuePair* loopback = routes_[route]->loopback();
    if (loopback == nullptr || ((unflushed_ & memory.routes) >> route & 1) == 0) continue;
    ibv_sge sink{reinterpret_cast<uintptr_t>(sink_.get()), 1, readers_[route].sinkRegion->lkey};
    ibv_send_wr read{.sg_list = &sink, .num_sge = 1, .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
    read.wr.rdma = {reinterpret_cast<uintptr_t>(data), memory.remoteKeys[route]};
    loopback->send(read);
    readers_[route].tickets.push(lastTicket_);
    unflushed_ &= ~(1U << route);
  }
  return lastTicket_;
}

bool Flusher::finished(uint64_t ticket) const {
  return std::all_of(readers_.begin(), readers_.end(),
                     [&](const Reader& reader) { return reader.tickets.empty() || reader.tickets.front() > ticket; });
}

}  // namespace braid::verbs
