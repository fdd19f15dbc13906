// Connecting the queue pairs of one route, for a new connection or for a later lane.
#pragma once

#include "handshake/services.h"

namespace braid {

struct VerbsRoute {
  Pair pair;  // `local` is the dialer's
  verbs::Bundle::Spec spec;
};

// The answerer's end. Its lanes take the places from `first` on. If it fails, `answer` says why and the result is null.
Task<std::unique_ptr<verbs::Bundle>> answerRoute(Services& services, verbs::Bundle::Spec spec, const VerbsOffer& offer,
                                                 const VerbsOffer::Route& route, uint32_t first, Duration patience,
                                                 VerbsAnswer::Route& answer);

// The dialer's end: connects, and waits for the probes for `probeTime`, or until `patience` if that is later. That may
// be brought forward meanwhile.
Task<> proveRoute(Services& services, verbs::Bundle& bundle, const VerbsAnswer::Route& answer, Duration retryTime,
                  Duration probeTime, const Time& patience);

}  // namespace braid
