#pragma once

#include <memory>
#include <vector>

#include "net/connection.h"

namespace braid {

// A receiving connection's place at the gates of its rails. It passes the sender's asks in and the grants back.
class Admission {
 public:
  Admission(ReceiveLanes& lanes, const std::vector<RouteUse>& routes, uint64_t peer, const Clock& clock);

  // True if the buffer may be filled without credit. Buffers count against the home rail, whichever way they are
  // filled.
  bool open(uint32_t capacity) { return !counts(capacity) || claim(0).open(capacity); }
  void close(uint32_t capacity, bool prepaid) {
    if (counts(capacity)) claim(0).close(capacity, prepaid);
  }

  void onAsk(uint32_t route, Credit credit);
  void onPaid(uint32_t route, uint32_t bytes) { claim(route).spend(creditFor(bytes), clock_.now()); }

  bool owes() const { return asking_ != 0; }
  void advance() {
    if (owes()) passGrants(&Gate::Claim::collect);
  }
  // From the background thread.
  void tend(bool neglected);

  // Gives up its place.
  void leave();

 private:
  struct Route {
    std::unique_ptr<Gate::Claim> claim;
    Credit unsent = 0;
  };

  bool counts(uint32_t capacity) const { return capacity > kMaxFreeBytes && routes_.front().claim; }
  Gate::Claim& claim(uint32_t route);
  void passGrants(Credit (Gate::Claim::*collect)(Time));

  ReceiveLanes& lanes_;
  const Clock& clock_;
  std::vector<Route> routes_;
  RouteMask asking_ = 0;
  RouteMask askedLately_ = 0;
};

}  // namespace braid
