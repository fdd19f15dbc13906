// Stands in for the process around a connection that a test has made by hand. It has no background thread.
#pragma once

#include "net/established.h"

namespace braid::test {

class LoneEngine {
 public:
  LoneEngine(const Clock& clock, FaultRules rules) : surroundings{clock, log_, *staging_, counts_, rules} {}

  template <typename LanesType>
  Established<LanesType> establish(Transport<LanesType> lanes, const std::vector<RouteUse>& routes) {
    return {.peer = "peer", .liaison = std::make_shared<Idle>(), .main = std::move(lanes), .routes = routes};
  }

 private:
  struct Idle : Liaison {
    void knock(std::vector<Note> /*notes*/) override {}
    void registerMirrors(uint32_t /*route*/) override {}
  };

  Log log_{[](Severity /*severity*/, const std::string& /*line*/) {}};
  const std::unique_ptr<gpu::Staging> staging_ = gpu::Staging::make("");
  FaultCounts counts_;
  RailState rail_;

 public:
  Health health{"here to there", rail_, log_};
  const Surroundings surroundings;
};

}  // namespace braid::test
