// What the tests of faults share, in virtual and in real time.
#pragma once

#include <poll.h>

#include "harness.h"

namespace braid::sim {

using Events = std::vector<ibv_event_type>;

// Those that are waiting, or that the first of them brings within `patience`.
inline Events takeEvents(const Port& port, std::chrono::milliseconds patience = 0ms) {
  Events events;
  pollfd readable{port.context->async_fd, POLLIN, 0};
  for (ibv_async_event event{}; poll(&readable, 1, events.empty() ? patience.count() : 0) == 1;) {
    if (ibv_get_async_event(port.context.get(), &event) != 0) break;
    events.push_back(event.event_type);
    ibv_ack_async_event(&event);
  }
  return events;
}

inline ibv_port_state stateOf(const Port& port) {
  ibv_port_attr attributes{};
  EXPECT_EQ(ibv_query_port(port.context.get(), 1, &attributes), 0);
  return attributes.state;
}

// A connection, with a full buffer at one end, and an empty one and some receives at the other.
struct Transfer {
  static constexpr size_t kBytes = 100'000;

  Transfer(const Port& from, const Port& to, const Options& ours, const Options& theirs)
      : source(from, kBytes), target(to, kBytes), pair(from, to, ours, theirs) {
    source.fill(1);
    for (int i = 0; i < 8; ++i) pair.b.receive();
  }

  int post(ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE_WITH_IMM) {
    return pair.a.post({.opcode = opcode, .list = {source.sge()}, .remote = target.remote()});
  }

  Buffer source;
  Buffer target;
  Pair pair;
};

using Statuses = std::vector<ibv_wc_status>;

inline Statuses takeStatuses(End& end) {
  Statuses statuses;
  while (const std::optional<ibv_wc> completion = end.poll(0s)) statuses.push_back(completion->status);
  return statuses;
}

inline Statuses successes(size_t count) { return {count, IBV_WC_SUCCESS}; }

}  // namespace braid::sim
