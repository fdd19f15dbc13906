#pragma once

#include "handshake/channel.h"
#include "handshake/streams.h"

namespace braid {

// A handshake under way, as the dialer sees it.
struct Call {
  Services::Ends endsOf(Pair pair) const;
  Way wayOf(Pair pair) const;
  // The IP endpoints that the first stream joins, or failing that, the homes.
  Pair firstStreamsPair() const;

  Services& services;
  Channel& channel;
  const FirstStream& first;
  const Secret& secret;
  const Introduction& mine;
  const Introduction& theirs;
  int trafficClass = -1;
  Ticket lastTicket = kFirstStream;
};

}  // namespace braid
