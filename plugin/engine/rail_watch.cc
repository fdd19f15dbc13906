#include "engine/rail_watch.h"

namespace braid {

void RailWatch::start() {
  for (verbs::Nic* nic : services_.host.nics()) {
    for (const int descriptor : nic->eventDescriptors())
      services_.loop.spawn([this, nic, descriptor] { return watch(*nic, descriptor); });
  }
  services_.loop.spawn([this] { return watchInterfaces(); });
}

Task<> RailWatch::watch(verbs::Nic& nic, int descriptor) {
  const auto& ports = services_.host.ports();
  for (bool alive = true; alive;) {
    co_await services_.loop.readable(descriptor, Time::max());
    bool concernsPorts = false;
    alive = nic.takeEvents(services_.log, concernsPorts);
    for (size_t rail = 0; concernsPorts && rail < ports.size(); ++rail) {
      if (ports[rail].nic.get() != &nic) continue;
      refresh(rail);
      ++services_.host.railState(rail).changes;  // it may have its address back
    }
  }
}

// Without netlink, as in some sandboxes, a dead link is found by its silence.
Task<> RailWatch::watchInterfaces() {
  const Host& host = services_.host;
  const auto interfaces = std::span(host.rails()).subspan(host.rdmaRails());
  if (std::all_of(interfaces.begin(), interfaces.end(), [](const Rail& rail) { return rail.device == "lo"; }))
    co_return;
  for (interfaces_.listen(); interfaces_.descriptor();) {
    for (size_t rail = host.rdmaRails(); rail < host.rails().size(); ++rail) refresh(rail);
    co_await services_.loop.readable(interfaces_.descriptor().get(), Time::max());
    interfaces_.discard();
  }
}

void RailWatch::recheck() {
  for (size_t rail = 0; rail < services_.host.rails().size(); ++rail) {
    if (!services_.host.railState(rail).up) refresh(rail);
  }
}

void RailWatch::refresh(size_t rail) {
  Host& host = services_.host;
  const Rail& facts = host.rails()[rail];
  const bool up = facts.isRdma() ? verbs::isActive(host.ports()[rail]) : interfaces_.hasLink(facts.device);
  RailState& state = host.railState(rail);
  if (state.up.exchange(up) == up) return;
  ++state.changes;
  services_.log.warnSparingly(services_.loop.now(), text("rail {} is {}", facts.name, up ? "up again" : "down"));
}

}  // namespace braid
