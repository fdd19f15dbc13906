// What Braid's counters say of the processes that run a test.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::measure {

struct NetworkUse {
  struct RailBytes {
    std::string name;
    bool rdma = false;
    uint64_t sent = 0;

    void fields(auto& visit) { visit(name, rdma, sent); }
  };

  // It is empty if Braid has not started here. It waits until the counters have caught up.
  static NetworkUse ofThisProcess();

  // Rails of one name count as one.
  NetworkUse& operator+=(const NetworkUse& other);
  uint64_t sent() const;

  std::vector<RailBytes> rails;
  uint64_t failovers = 0;
  uint64_t routesDown = 0;     // of those that have carried anything
  uint64_t fallbackBytes = 0;  // over TCP, for want of an RDMA route

  void fields(auto& visit) { visit(rails, failovers, routesDown, fallbackBytes); }
};

}  // namespace braid::measure
