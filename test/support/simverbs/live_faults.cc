// What faults do to packets in real time. Each process applies those of its own host.
#include "live_medium.h"

namespace braid::sim {

void LiveMedium::obeyOrders() {
  for (const Order& order : fabric_.board().orders().subspan(ordersObeyed_)) {
    ++ordersObeyed_;
    for (Device& device : nic_.devices()) {
      if (!order.concerns(config_.host, {device.host, device.index})) continue;
      Faults& faults = faults_[device.index];
      order.applyTo(faults);
      nic_.update(device, faults.condition);
      if (faults.delaysArrivals()) continue;
      for (const StoredPacket& held : std::exchange(held_[device.index], {})) arrive(held.packet, held.payload.data());
    }
  }
}

Packet LiveMedium::departing(Packet packet) const {
  packet.dropped = faults_[packet.path.local.port].dropsDepartures();
  return packet;
}

void LiveMedium::arrive(const Packet& packet, const std::byte* payload) {
  const uint8_t port = packet.path.remote.port;
  const Faults& faults = faults_[port];
  if (!packet.dropped && !faults.delaysArrivals() && !faults.dropsArrivals()) return deliver(packet, payload);
  if (!packet.dropped && faults.delaysArrivals())
    held_[port].push_back({packet, {payload, payload + packet.payloadBytes()}});
  reportSilence(packet);
}

// Starts the requester's timer. No fault stops this report, since it stands for the lack of a packet.
void LiveMedium::reportSilence(const Packet& packet) {
  Packet report = packet.isRequest() ? packet.answer(Packet::Kind::kIgnored) : packet;
  report.kind = Packet::Kind::kIgnored;
  report.isNak = report.dropped = false;
  packet.isRequest() ? wire_.answer(seatOf(report.toQp), report) : deliver(report, nullptr);
}

}  // namespace braid::sim
