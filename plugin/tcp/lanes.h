// A connection's lanes, when they are TCP streams.
#pragma once

#include <memory>
#include <vector>

#include "lane/lanes.h"
#include "lane/supply.h"
#include "tcp/socket.h"
#include "tcp/worker_pool.h"

namespace braid::tcp {

// For each route, its lanes' sockets. A route on standby has none.
using RouteSockets = std::vector<std::vector<Socket>>;

using NewSockets = std::shared_ptr<Nursery<Socket>>;

LaneTraits traits(uint32_t eagerBytes);

std::unique_ptr<SendLanes> makeSendLanes(Socket express, RouteSockets routes, NewSockets nursery, WorkerPool& pool);
std::unique_ptr<ReceiveLanes> makeReceiveLanes(Socket express, RouteSockets routes, NewSockets nursery,
                                               WorkerPool& pool);

}  // namespace braid::tcp
