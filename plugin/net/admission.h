#pragma once

#include <memory>
#include <vector>

#include "net/established.h"

namespace braid {

// A receiving connection's place at the gates of its rails. It passes the sender's asks in and the grants back.
class Admission {
 public:
  Admission(const Established<ReceiveLanes>& link, const Clock& clock);

  // Buffers count against the home rail, whichever way they are filled.
  Crowd open(uint32_t capacity);
  void close(uint32_t capacity, bool prepaid) {
    if (counts(capacity)) claim(0).close(capacity, prepaid);
  }

  [[gnu::noinline]] void onAsk(uint32_t route, Credit credit);
  void onCaution(uint32_t route, uint32_t level);
  void onArrival(uint32_t route, const Arrival& arrival) {
    if (arrival.paid) {
      claim(route).spend(creditFor(arrival.length), clock_.now());
    } else if (counts(arrival.length)) {
      claim(route).hear(arrival.length);
    }
  }

  bool owes() const { return asking_ != 0; }
  void advance() {
    if (owes()) passGrants(&Gate::Claim::collect);
  }
  // For a caller that has stopped polling.
  void admitAll() { passGrants(&Gate::Claim::collectAll); }

  void onFenced(uint32_t route);

  // Gives up its place.
  void leave();

 private:
  struct Route {
    std::unique_ptr<Gate::Claim> claim;
    Caution* caution = nullptr;
    Credit unsent = 0;
  };

  bool counts(uint32_t capacity) const { return capacity > kMaxFreeBytes && routes_.front().claim; }
  Gate::Claim& claim(uint32_t route);
  [[gnu::noinline]] void passGrants(Credit (Gate::Claim::*collect)(Time));

  const Established<ReceiveLanes>& link_;
  const Clock& clock_;
  const RailLoad& outbound_;  // of the home rail
  std::vector<Route> routes_;
  RouteMask asking_ = 0;
};

}  // namespace braid
