#include "verbs/flusher.h"

#include <algorithm>

namespace braid::verbs {

uint64_t Flusher::start(const std::byte* data, const Memory& memory) {
  ++lastTicket_;
  for (size_t route = 0; route < routes_.size(); ++route) {
    Lane* loopback = routes_[route]->loopback();
    if (loopback == nullptr || ((unflushed_ & memory.routes) >> route & 1) == 0) continue;
    ibv_sge sink = routes_[route]->nic().scratchPiece(1);
    ibv_send_wr read{.sg_list = &sink, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
    read.wr.rdma = {reinterpret_cast<uintptr_t>(data), memory.remoteKeys[route]};
    loopback->send({&read, 1}, 0);
    reading_[route].push(lastTicket_);
    unflushed_ &= ~(1U << route);
  }
  return lastTicket_;
}

bool Flusher::finished(uint64_t ticket) const {
  return std::all_of(reading_.begin(), reading_.end(),
                     [&](const Tickets& tickets) { return tickets.empty() || tickets.front() > ticket; });
}

}  // namespace braid::verbs
