#include "net/admission.h"

#include "common/error.h"

namespace braid {

Admission::Admission(const Established<ReceiveLanes>& link, const Clock& clock)
    : link_(link), clock_(clock), outbound_(link.routes.front().meter->rail()), routes_(link.routes.size()) {
  for (size_t route = 0; route < routes_.size(); ++route) {
    if (Gate* gate = link.routes[route].gate) {
      routes_[route] = {std::make_unique<Gate::Claim>(*gate, link.peerIdentity.process), gate->caution()};
    }
  }
}

Gate::Claim& Admission::claim(uint32_t route) {
  if (!routes_[route].claim) throw Error(Fault::kRemote, "the peer uses credit, though all its buffers are prepaid");
  return *routes_[route].claim;
}

Crowd Admission::open(uint32_t capacity) {
  if (!counts(capacity)) return kUngated;
  const Crowd crowd = claim(0).open(capacity);
  return crowd > kPrepaid && outbound_.congested(clock_.now()) ? kCongested : crowd;
}

void Admission::onAsk(uint32_t route, Credit credit) {
  if (!claim(route).ask(credit, clock_.now()))
    throw Error(Fault::kRemote, "the peer asks for more credit than it can use");
  asking_ |= bit(route);
}

void Admission::passGrants(Credit (Gate::Claim::*collect)(Time)) {
  const Time now = clock_.now();
  forEachBit(asking_, [&](uint32_t index) {
    Route& route = routes_[index];
    route.unsent += (*route.claim.*collect)(now);
    if (route.unsent != 0) route.unsent -= link_.of(index).lanes->grant(index, route.unsent);
    if (route.unsent == 0 && !route.claim->unanswered()) asking_ &= ~bit(index);
  });
}

void Admission::onCaution(uint32_t route, uint32_t level) {
  if (Caution* caution = routes_[route].caution) caution->onReport(level, clock_.now());
}

void Admission::onFenced(uint32_t route) {
  if (routes_[route].claim) routes_[route].claim->forgetCredit();
  routes_[route].unsent = 0;
  asking_ &= ~bit(route);
}

void Admission::leave() {
  for (Route& route : routes_) route = {};
  asking_ = 0;
}

}  // namespace braid
