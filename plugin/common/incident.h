// What goes wrong with a rail or a route, or comes right again.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace braid {

// The two ends of a route. A rail of this host has only the first.
struct IncidentPlace {
  std::string rail;
  std::string peerHost;
  std::string peerRail;
  bool carriesBootstrap = false;  // at either end
};

struct Incident {
  enum Kind : uint8_t { kRailDown, kRailUp, kRouteDown, kRouteUp, kOnTcp, kOnRdma, kRailSlow, kRailSound };
  static constexpr std::array<std::string_view, 8> kNames{"rail_down", "rail_up", "route_down", "route_up",
                                                          "on_tcp",    "on_rdma", "rail_slow",  "rail_sound"};

  Kind kind = kRailDown;
  IncidentPlace place;
  std::string message;
};

}  // namespace braid
