// A connection's lanes, when they are TCP streams.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "lane/lanes.h"
#include "lane/supply.h"
#include "tcp/socket.h"
#include "tcp/worker_pool.h"

namespace braid::tcp {

using NewSockets = std::shared_ptr<Nursery<Socket>>;

// The streams that a connection starts with: none, if TCP is its last resort.
struct FirstStreams {
  std::optional<Socket> express;
  uint32_t expressRoute = 0;
  std::vector<std::vector<Socket>> routes;  // each one's lanes
};

LaneTraits traits(uint32_t eagerBytes);

std::unique_ptr<SendLanes> makeSendLanes(FirstStreams first, NewSockets nursery, WorkerPool& pool);
std::unique_ptr<ReceiveLanes> makeReceiveLanes(FirstStreams first, NewSockets nursery, WorkerPool& pool);

}  // namespace braid::tcp
