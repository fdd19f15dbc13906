#include "net/cm/link_monitor.h"

namespace braid {

void LinkMonitor::start() {
  for (verbs::Nic* nic : host_.nics()) {
    for (const int descriptor : nic->eventDescriptors())
      loop_.spawn([this, nic, descriptor] { return watch(*nic, descriptor); });
  }
  loop_.spawn([this] { return watchInterfaces(); });
}

Task<> LinkMonitor::watch(verbs::Nic& nic, int descriptor) {
  const auto& ports = host_.ports();
  for (bool alive = true; alive;) {
    co_await loop_.readable(descriptor, Time::max());
    bool concernsPorts = false;
    alive = nic.takeEvents(log_, concernsPorts);
    for (size_t rail = 0; concernsPorts && rail < ports.size(); ++rail) {
      if (ports[rail].nic.get() != &nic) continue;
      refresh(rail);
      ++host_.statuses()[rail].changes;  // it may have its address back
    }
  }
}

// Without netlink, as in some sandboxes, a dead link is found by its silence.
Task<> LinkMonitor::watchInterfaces() {
  const auto interfaces = std::span(host_.rails()).subspan(host_.rdmaRails());
  if (std::all_of(interfaces.begin(), interfaces.end(), [](const Rail& rail) { return rail.device == "lo"; }))
    co_return;
  for (interfaces_.listen(); interfaces_.descriptor();) {
    for (size_t rail = host_.rdmaRails(); rail < host_.rails().size(); ++rail) refresh(rail);
    co_await loop_.readable(interfaces_.descriptor().get(), Time::max());
    interfaces_.discard();
  }
}

void LinkMonitor::recheck() {
  for (size_t rail = 0; rail < host_.rails().size(); ++rail) {
    const RailStatus& status = host_.statuses()[rail];
    if (!status.up && status.changes != 0) refresh(rail);
  }
}

void LinkMonitor::refresh(size_t rail) {
  const Rail& facts = host_.rails()[rail];
  const bool up = facts.isRdma() ? verbs::isActive(host_.ports()[rail]) : interfaces_.hasLink(facts.device);
  RailStatus& status = host_.statuses()[rail];
  if (status.up.exchange(up) == up) return;
  ++status.changes;
  const bool carriesBootstrap = std::ranges::any_of(host_.endpoints(), [&](const Endpoint& endpoint) {
    return endpoint.rail == rail && host_.carriesBootstrap(endpoint);
  });
  const std::string news =
      text("rail {} is {}{}", facts.name, up ? "up again" : "down", !up && carriesBootstrap ? kBootstrapIsCut : "");
  // A container bridge comes and goes with its containers.
  if (!facts.isRdma() && !carriesBootstrap && status.sent + status.received == 0)
    return log_.writeOnce(Severity::kInfo, news);
  log_.report(
      loop_.now(),
      {up ? Incident::kRailUp : Incident::kRailDown, {.rail = facts.name, .carriesBootstrap = carriesBootstrap}, news});
}

}  // namespace braid
