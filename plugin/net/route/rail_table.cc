#include "net/route/rail_table.h"

#include <algorithm>

namespace braid {

RailTable::RailTable(std::vector<LocalRail> rails, const Groups& groups, Log& log)
    : rails_(std::move(rails)), log_(log) {
  for (size_t rail = 0; groups.on && rail < rails_.size(); ++rail)
    credit_.emplace_back(rails_[rail].link, groups.width);
}

SharedRoute* RailTable::find(size_t endpoint, const Address& remote) {
  const auto found = routes_.find({endpoint, remote});
  return found == routes_.end() ? nullptr : &found->second;
}

SharedRoute& RailTable::findOrAdd(size_t rail, size_t endpoint, const Address& remote, const std::string& label) {
  const LocalRail& local = rails_[rail];
  const auto known = std::ranges::find(endpoints_, endpoint, &SendingEndpoint::endpoint);
  RailLoad& load = (known != endpoints_.end() ? *known : endpoints_.emplace_back(endpoint, local)).load;
  return routes_
      .try_emplace({endpoint, remote}, label, local.status, local.facts.nominalBytesPerSecond(), load,
                   credit_.empty() ? nullptr : &credit_[rail], log_)
      .first->second;
}

void RailTable::expect(int peers) {
  for (CreditScheduler& credit : credit_) credit.expect(peers);
}

void RailTable::tick(Time now) {
  for (const LocalRail& rail : rails_) rail.link.loss->relax(now);
  if (endpoints_.size() < 2) return;
  std::vector<BottleneckDetector::Work> work;
  work.reserve(endpoints_.size());
  for (const auto& [endpoint, rail, load] : endpoints_) {
    work.push_back({static_cast<double>(load.sent()), toSeconds(load.busyTime()), rail.nominalBytesPerSecond(),
                    load.busyConnections() != 0});
  }
  if (const auto found = bottleneck_.review(work)) {
    log_.warnSparingly(now,
                       text("the rails slow each other: {} alone sends {:.0f} Mbit/s, and all together {:.0f}, so "
                            "it is preferred while that lasts; check the NICs' PCIe links and what they share",
                            endpoints_[found->rail].rail.name, found->rateAlone * 8e-6, found->rateTogether * 8e-6));
  }
  const std::optional<size_t> sole = bottleneck_.soleRail();
  for (SendingEndpoint& endpoint : endpoints_) endpoint.load.setSoleRail(sole ? &endpoints_[*sole].load : nullptr);
}

}  // namespace braid
