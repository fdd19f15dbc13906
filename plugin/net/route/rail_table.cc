#include "net/route/rail_table.h"

#include <algorithm>

namespace braid {

RailTable::RailTable(std::vector<LocalRail> rails, const Groups& groups, Log& log)
    : rails_(std::move(rails)), log_(log), mitigations_(rails_.size()) {
  for (size_t rail = 0; groups.on && rail < rails_.size(); ++rail)
    credit_.emplace_back(rails_[rail].link, groups.width);
}

SharedRoute* RailTable::find(size_t endpoint, const Address& remote) {
  const auto found = routes_.find({endpoint, remote});
  return found == routes_.end() ? nullptr : &found->second;
}

SharedRoute& RailTable::findOrAdd(size_t rail, size_t endpoint, const Address& remote, const RouteName& name) {
  const LocalRail& local = rails_[rail];
  const auto known = std::ranges::find(endpoints_, endpoint, &SendingEndpoint::endpoint);
  RailLoad& load = (known != endpoints_.end() ? *known : endpoints_.emplace_back(endpoint, local)).load;
  return routes_
      .try_emplace({endpoint, remote}, name, local.status, local.facts.nominalBytesPerSecond(), load,
                   credit_.empty() ? nullptr : &credit_[rail], log_)
      .first->second;
}

void RailTable::expect(int peers) {
  for (CreditScheduler& credit : credit_) credit.expect(peers);
}

bool RailTable::tick(Time now) {
  for (const LocalRail& rail : rails_) rail.link.loss->relax(now);
  std::vector<RailWork> work;
  work.reserve(endpoints_.size());
  for (SendingEndpoint& endpoint : endpoints_) {
    work.push_back(endpoint.load.work(now));
    endpoint.load.endRest();
    endpoint.load.comparison.onWork(work.back(), endpoint.rail.status.received, now);
  }
  if (now >= compareAt_) compareWithPeers(now);
  const Experiment& oneRail = controller_.keepingToOneRail();
  const bool wasConfirmed = oneRail.isConfirmed();
  if (!controller_.review(work)) return false;
  applyDecisions();
  recordDecisions();
  if (wasConfirmed || !oneRail.isConfirmed()) return true;
  log_.warnSparingly(now, text("the rails slow each other: {} alone sends {}, and all together {}, so it is preferred "
                               "while that lasts; check the NICs' PCIe links and what they share",
                               endpoints_[controller_.soleRail()].rail.facts.name, megabits(oneRail.rateWith()),
                               megabits(oneRail.rateWithout())));
  return true;
}

void RailTable::compareWithPeers(Time now) {
  compareAt_ = now + Params::kComparedEvery;
  double fastestRate = 0;
  for (const SendingEndpoint& endpoint : endpoints_)
    fastestRate = std::max(fastestRate, endpoint.load.comparison.bestRate());
  for (SendingEndpoint& endpoint : endpoints_) {
    const auto verdict = endpoint.load.comparison.review(fastestRate);
    if (!verdict) continue;
    const bool slow = endpoint.load.comparison.isSlow();
    const std::string& name = endpoint.rail.facts.name;
    endpoint.rail.status.slow = slow;
    log_.report(now, {slow ? Incident::kRailSlow : Incident::kRailSound,
                      {.rail = name},
                      text("rail {} is {}: at best it sends {}, and its peers on other hosts {}", name,
                           slow ? "slow" : "no longer slow", megabits(verdict->rate), megabits(verdict->peersRate))});
  }
}

void RailTable::applyDecisions() {
  const RailLoad* const sole =
      controller_.keepingToOneRail().isOn() ? &endpoints_[controller_.soleRail()].load : nullptr;
  for (size_t index = 0; index < endpoints_.size(); ++index) {
    RailLoad& load = endpoints_[index].load;
    load.onSampleEnded();
    load.congested = controller_.isCongested(index);
    load.borrowing = controller_.borrowing().mayAct();
    load.spraying = controller_.spraying(index).isOn();
    load.soleRail = sole;
  }
}

// What concerns the whole process stands under the rail that lags, or that works alone.
void RailTable::recordDecisions() {
  using enum telemetry::Mitigation;
  const std::lock_guard lock(mutex_);
  std::ranges::fill(mitigations_, telemetry::Mitigations{});
  const auto record = [&](size_t index, telemetry::Mitigation kind, const Experiment& experiment) {
    if (experiment.trials() == 0) return;
    telemetry::MitigationRecord& made = mitigations_[endpoints_[index].rail.status.index][static_cast<size_t>(kind)];
    made = {.rateWithout = static_cast<uint64_t>(experiment.rateWithout()),
            .rateWith = static_cast<uint64_t>(experiment.rateWith()),
            .trials = static_cast<uint32_t>(experiment.trials()),
            .active = experiment.isOn()};
    made.evidence.set(experiment.evidence());
  };
  for (size_t index = 0; index < endpoints_.size(); ++index) record(index, kSpraying, controller_.spraying(index));
  record(controller_.laggingRail(), kBorrowing, controller_.borrowing());
  record(controller_.soleRail(), kSoleRail, controller_.keepingToOneRail());

  for (const SendingEndpoint& endpoint : endpoints_) {
    const LocalRail& rail = endpoint.rail;
    if (rail.link.loss->level() == 0) continue;
    telemetry::MitigationRecord& made = mitigations_[rail.status.index][static_cast<size_t>(kLossControl)];
    made = {.trials = 1, .active = 1};
    made.evidence.set(
        text("{} kB in flight at most, as it or a peer lost packets", endpoint.load.window.bytes() / 1000));
  }
}

std::vector<telemetry::Mitigations> RailTable::mitigations() const {
  const std::lock_guard lock(mutex_);
  return mitigations_;
}

}  // namespace braid
