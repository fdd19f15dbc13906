#include "net/admission.h"

namespace braid {

Admission::Admission(ReceiveLanes& lanes, const std::vector<RouteUse>& routes, uint64_t peer, const Clock& clock)
    : lanes_(lanes), clock_(clock), routes_(routes.size()) {
  for (size_t route = 0; route < routes.size(); ++route) {
    if (Gate* gate = routes[route].gate) routes_[route].claim = std::make_unique<Gate::Claim>(*gate, peer);
  }
}

Gate::Claim& Admission::claim(uint32_t route) {
  if (!routes_[route].claim) throw Error(Fault::kRemote, "the peer uses credit, though all its buffers are prepaid");
  return *routes_[route].claim;
}

void Admission::onAsk(uint32_t route, Credit credit) {
  if (!claim(route).ask(credit, clock_.now()))
    throw Error(Fault::kRemote, "the peer asks for more credit than it can use");
  asking_ |= 1U << route;
  askedLately_ |= 1U << route;
}

void Admission::passGrants(Credit (Gate::Claim::*collect)(Time)) {
  const Time now = clock_.now();
  forEachRoute(asking_, [&](uint32_t index) {
    Route& route = routes_[index];
    route.unsent += (*route.claim.*collect)(now);
    if (route.unsent != 0) route.unsent -= lanes_.grant(index, route.unsent);
    if (route.unsent == 0 && !route.claim->unanswered()) asking_ &= ~(1U << index);
  });
}

void Admission::tend(bool neglected) {
  if (neglected) passGrants(&Gate::Claim::collectAll);
  forEachRoute(std::exchange(askedLately_, 0), [&](uint32_t route) {
    if (lanes_.sawLoss(route)) claim(route).noteLoss();
  });
}

void Admission::leave() {
  for (Route& route : routes_) route = {};
  asking_ = askedLately_ = 0;
}

}  // namespace braid
