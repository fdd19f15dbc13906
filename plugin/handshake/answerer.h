#pragma once

#include <map>

#include "handshake/outcome.h"
#include "handshake/services.h"
#include "net/established.h"

namespace braid {

// One call of NCCL's `listen`: a secret that admits one peer.
struct Invitation {
  Introduction mine;
  Secret secret{};
  Outcome<Established<ReceiveLanes>> outcome;
  std::atomic<bool> withdrawn{false};

  // The background thread's.
  bool claimed = false;
  std::map<Ticket, tcp::Socket> lanes;
};

// The receiver's side of a handshake, on an admitted first stream.
Task<> answer(Services& services, tcp::Socket socket, std::shared_ptr<Invitation> invitation);

}  // namespace braid
