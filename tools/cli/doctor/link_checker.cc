#include "cli/doctor/link_checker.h"

#include "common/codec.h"
#include "common/text.h"

namespace braid::doctor {
namespace {

std::string entryFor(const RailFacts& rail) {
  if (rail.isRdma()) return text("{} gid={}", rail.name, rail.gidIndex);
  // A label such as eth0:1 would read as a port.
  return rail.name.find(':') != std::string::npos ? rail.address : text("{} address={}", rail.name, rail.address);
}

}  // namespace

void LinkChecker::check(const std::vector<size_t>& links, std::chrono::milliseconds duration) {
  probes_.clear();
  for (const size_t index : links) probes_.push_back({&cluster_.links[index]});
  step(options_.timeout, [&](const Probe& probe, size_t end) {
    return ProbeStep{.kind = ProbeStep::kListen,
                     .rdma = cluster_.ports[probe.link->ends[end]].rail.isRdma(),
                     .routes = routesFor(*probe.link, end)};
  });
  // Probes keep their own time. This limit is for one that is stuck.
  const auto limit = duration + 2 * options_.patience + options_.timeout;
  step(limit, [](const Probe& probe, size_t end) {
    return ProbeStep{.kind = ProbeStep::kConnect, .handle = probe.replies[1 - end].body};
  });
  for (const size_t sender : {0, 1}) {
    step(limit, [&](const Probe&, size_t end) {
      return ProbeStep{.kind = end == sender ? ProbeStep::kSend : ProbeStep::kReceive, .durationMs = duration.count()};
    });
    for (Probe& probe : probes_) {
      probe.rates[sender] = static_cast<double>(codec::decode<int64_t>(probe.replies[1 - sender].body));
    }
  }
  const DoctorRequest release{.kind = DoctorRequest::kRelease, .limitMs = options_.timeout.count()};
  askAgents(coordinator_, own_, std::vector(coordinator_.size(), release));

  for (const Probe& probe : probes_) {
    RailLink& link = *probe.link;
    if (link.state != RailLink::kWorks) link.firstRate = std::max(probe.rates[0], probe.rates[1]);
    link.state = RailLink::kWorks;
    link.cause.clear();
    for (const size_t end : {0, 1}) link.rates[end] = std::max(link.rates[end], probe.rates[end]);
    if (cluster_.ports[link.ends[0]].rail.isRdma()) continue;
    std::optional<PortPair>& known = interfaces_[hostsOf(link)];
    known = known.value_or(link.ends);
  }
}

void LinkChecker::step(std::chrono::milliseconds limit, const std::function<ProbeStep(const Probe&, size_t)>& stepOf) {
  if (probes_.empty()) return;
  std::vector<DoctorRequest> requests(coordinator_.size(), {.kind = DoctorRequest::kProbe, .limitMs = limit.count()});
  std::vector<std::vector<Reply*>> awaited(coordinator_.size());
  int kind = 0;
  for (Probe& probe : probes_) {
    for (const size_t end : {0, 1}) {
      const size_t rank = cluster_.ports[probe.link->ends[end]].rank;
      ProbeStep& next = requests[rank].steps.emplace_back(stepOf(probe, end));
      next.probe = static_cast<int>(probe.link - cluster_.links.data());
      kind = next.kind;
      awaited[rank].push_back(&probe.replies[end]);
    }
  }
  const auto answers = askAgents(coordinator_, own_, requests);
  for (size_t rank = 0; rank < answers.size(); ++rank) {
    auto replies = answers[rank] ? codec::decode<std::vector<Reply>>(*answers[rank]) : std::vector<Reply>();
    replies.resize(awaited[rank].size());
    for (size_t i = 0; i < replies.size(); ++i) *awaited[rank][i] = std::move(replies[i]);
  }
  std::erase_if(probes_, [&](const Probe& probe) {
    const bool failed = !probe.replies[0].ok || !probe.replies[1].ok;
    if (failed) recordFailure(probe, kind);
    return failed;
  });
}

void LinkChecker::recordFailure(const Probe& probe, int kind) {
  RailLink& link = *probe.link;
  if (link.state == RailLink::kWorks) return;  // what it has delivered stands
  for (const size_t end : link.ends) {
    if (!coordinator_.failureOf(static_cast<int>(cluster_.ports[end].rank))) continue;
    if (link.state == RailLink::kUnchecked) link.cause = "a rank was lost";
    return;
  }
  link.cause = probe.replies[probe.replies[0].ok ? 1 : 0].body;
  if (kind == ProbeStep::kListen) {
    for (const size_t end : {0, 1}) {
      if (!probe.replies[end].ok) cluster_.ports[link.ends[end]].unusable = probe.replies[end].body;
    }
    return;
  }
  const bool rdma = cluster_.ports[link.ends[0]].rail.isRdma();
  if (!rdma) interfaces_.try_emplace(hostsOf(link));
  const auto tried = interfaces_.find(hostsOf(link));
  if (rdma && kind == ProbeStep::kConnect && tried != interfaces_.end() && !tried->second) {
    link.cause = "no interface joins the two hosts, and RDMA connections are set up over one";
  } else {
    link.state = RailLink::kDead;
  }
}

std::string LinkChecker::routesFor(const RailLink& link, size_t end) const {
  const RailFacts& rail = cluster_.ports[link.ends[end]].rail;
  std::string routes = entryFor(rail);
  const auto tried = interfaces_.find(hostsOf(link));
  if (rail.isRdma() && tried != interfaces_.end() && tried->second) {
    appendItem(routes, entryFor(cluster_.ports[(*tried->second)[end]].rail));
  }
  return routes;
}

LinkChecker::Hosts LinkChecker::hostsOf(const RailLink& link) const {
  return {cluster_.ports[link.ends[0]].host, cluster_.ports[link.ends[1]].host};
}

}  // namespace braid::doctor
