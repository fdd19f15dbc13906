#include "handshake/call.h"

namespace braid {

Services::Ends Call::endsOf(Pair pair) const {
  return {pair.local, mine.endpoints[pair.local], theirs.endpoints[pair.remote], theirs.host};
}

Way Call::wayOf(Pair pair) const {
  const EndpointInfo& remote = theirs.endpoints[pair.remote];
  return {{services.host.railOf(pair.local).device, mine.endpoints[pair.local].subnet.address},
          {remote.subnet.address, remote.port}};
}

Pair Call::firstStreamsPair() const {
  const auto find = [](const Introduction& host, const Address& address) {
    const auto fit = [&](const EndpointInfo& one) {
      return std::tuple(one.link == Link::kIp, one.subnet.address == address, one.role == Role::kHome);
    };
    const auto best = std::max_element(host.endpoints.begin(), host.endpoints.end(),
                                       [&](const EndpointInfo& a, const EndpointInfo& b) { return fit(a) < fit(b); });
    return static_cast<uint32_t>(best - host.endpoints.begin());
  };
  return {find(mine, channel.socket().localAddress().address), find(theirs, first.way.peer.address)};
}

}  // namespace braid
