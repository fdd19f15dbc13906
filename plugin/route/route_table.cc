#include "route/route_table.h"

#include <algorithm>

namespace braid {

Route* RouteTable::find(size_t localEndpoint, const Address& remote) {
  const auto found = routes_.find({localEndpoint, remote});
  return found == routes_.end() ? nullptr : &found->second;
}

Route& RouteTable::add(size_t localEndpoint, const Address& remote, const Route::Facts& facts, Log& log) {
  auto rail =
      std::find_if(rails_.begin(), rails_.end(), [&](const Source& one) { return one.endpoint == localEndpoint; });
  Source& source = rail != rails_.end() ? *rail : rails_.emplace_back(localEndpoint, facts);
  return routes_.try_emplace({localEndpoint, remote}, facts, source.load, log).first->second;
}

void RouteTable::compareRails(Log& log, Time now) {
  if (rails_.size() < 2) return;
  std::vector<Rivalry::Work> work;
  work.reserve(rails_.size());
  for (const Source& rail : rails_) {
    work.push_back({static_cast<double>(rail.load.sent()), toSeconds(rail.load.busyTime()), rail.nominalRate,
                    rail.load.busyConnections() != 0});
  }
  if (const auto found = rivalry_.review(work)) {
    log.warnSparingly(now, text("the rails slow each other: {} alone sends {:.0f} Mbit/s, and all together {:.0f}, so "
                                "it is preferred while that lasts; check the NICs' PCIe links and what they share",
                                rails_[found->rail].name, found->rateAlone * 8e-6, found->rateTogether * 8e-6));
  }
  const std::optional<size_t> soloist = rivalry_.soloist();
  for (Source& rail : rails_) rail.load.setSoloist(soloist ? &rails_[*soloist].load : nullptr);
}

}  // namespace braid
