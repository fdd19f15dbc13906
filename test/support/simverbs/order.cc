#include "order.h"

namespace braid::sim {

Order::Order(std::string_view host, std::string_view device, std::string_view action) {
  require(!host.empty() && host.size() < sizeof host_,
          "the host must be a SIMVERBS_HOST name, a number from 1, or all");
  host.copy(host_, host.size());
  for (int port = 0; port < kMaxPorts; ++port) {
    if (device == "all" || device == deviceName(port)) ports_ |= 1U << port;
  }
  require(ports_ != 0, "the device must be from sim0 to sim15, or all");
  parseAction(action);
}

void Order::parseAction(std::string_view action) {
  constexpr std::pair<std::string_view, Action> kNames[] = {
      {"down", Action::kDown},        {"lose", Action::kLose},   {"lose-in", Action::kLoseIn},
      {"lose-out", Action::kLoseOut}, {"pause", Action::kPause}, {"restore", Action::kRestore}};
  for (const auto& name : kNames) {
    action_ = name.second;
    if (action == name.first) return;
  }
  action_ = Action::kMoveGid;
  for (emptySlots_ = -1; emptySlots_ <= kMaxGidOffset; ++emptySlots_) {
    if (action == "move-gid=" + std::to_string(emptySlots_)) return;
  }
  throw Refusal(EINVAL,
                "the action must be down, lose, lose-in, lose-out, pause, restore, or move-gid=N with N from -1 to 28");
}

bool Order::concerns(const std::string& hostName, Address port) const {
  const std::string_view host = host_;
  return (ports_ >> port.port & 1) != 0 && (host == "all" || host == hostName || host == std::to_string(port.host));
}

void Order::applyTo(Faults& faults) const {
  faults.condition.down |= action_ == Action::kDown;
  faults.losesInbound |= action_ == Action::kLose || action_ == Action::kLoseIn;
  faults.losesOutbound |= action_ == Action::kLose || action_ == Action::kLoseOut;
  faults.paused |= action_ == Action::kPause;
  if (action_ == Action::kMoveGid) faults.condition.gids.move(emptySlots_);
  if (action_ == Action::kRestore) faults = {.condition = {.gids = faults.condition.gids}};
}

}  // namespace braid::sim
