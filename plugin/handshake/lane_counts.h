// How many lanes the dialer wants on its routes.
#pragma once

#include "handshake/services.h"

namespace braid {

// Whether a connection of this kind would use the endpoint from its start.
bool isUsable(const EndpointInfo& endpoint, bool rdma);
size_t countUsable(const Introduction& host, bool rdma);

// The lanes that the user has set for an endpoint's routes.
std::optional<uint32_t> lanesSet(Services& services, size_t endpoint);
// For one of a connection's `routes`.
uint32_t lanesWanted(Services& services, size_t endpoint, size_t routes);

// Says in the dialer's introduction how many lanes it would open.
void wishForLanes(Services& services, Introduction& mine);

}  // namespace braid
