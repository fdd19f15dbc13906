#pragma once

#include "handshake/outcome.h"
#include "handshake/services.h"
#include "net/established.h"

namespace braid {

using Dialing = Outcome<Established<SendLanes>>;

// Starts the sender's side of a handshake on the background thread.
std::shared_ptr<Dialing> dial(Services& services, const Handle& handle, const Introduction& mine, int trafficClass);

}  // namespace braid
