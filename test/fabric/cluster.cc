#include "cluster.h"

#include <sys/resource.h>

#include <algorithm>
#include <set>

#include "common/text.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

constexpr Nanoseconds kStepPeriod = 100us;
// It outlasts one retransmission at NCCL's default timeout.
constexpr Nanoseconds kDeadlock = 5s;
// A cluster that has been still for this long is polled rarely, or a deadlock would take minutes to report.
constexpr Nanoseconds kStill = 100ms;
constexpr Nanoseconds kStillPollPeriod = 1ms;
// With fixed phases, a short iteration would lock to a whole number of poll periods.
constexpr uint64_t kSweepsInPhase = 128;
// Well within a listening socket's backlog.
constexpr size_t kHandshakesAtOnce = 512;

std::unique_ptr<sim::Network> makeNetwork(const sim::NetworkOptions& options) {
  // Both ends of every connection's socket are in this process.
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  return sim::Network::make(options);
}

bool isUp(const Link& link) { return link.sender != nullptr && link.receiver != nullptr; }

}  // namespace

Cluster::Cluster(const sim::NetworkOptions& options, Placement placement, const Side& side, Nanoseconds pollPeriod)
    : network_(makeNetwork(options)),
      now_(network_->clock()),
      placement_(std::move(placement)),
      plugins_(side(*network_, placement_)),
      pollPeriod_(pollPeriod),
      seed_(~options.seed),
      random_(seed_),
      nextSteps_(plugins_.size()) {
  for (int rank = 0; rank < size(); ++rank) turns_.push_back({{}, rank});
}

Tally Cluster::tally() const {
  Tally sum;
  std::set<const sim::Counters*> counted;  // stock's ranks share those of a NIC
  for (int rank = 0; rank < size(); ++rank) {
    sum.warnings += plugins_[rank]->warnings;
    for (const auto& [nic, counters] : plugins_[rank]->counters) {
      if (!counted.insert(counters).second) continue;
      sum.doorbells += counters->sendDoorbells;
      sum.bytes += counters->bytesWritten;
      if (std::ranges::count(seat(rank).homes, nic) == 0) sum.bytesAway += counters->bytesWritten;
    }
  }
  return sum;
}

void Cluster::drawPhases() {
  std::ranges::sort(turns_, {}, &Turn::rank);
  for (Turn& turn : turns_) turn.phase += Nanoseconds(random_.below(pollPeriod_.count())) - turn.phase % pollPeriod_;
}

void Cluster::connect(std::span<Link> links) {
  for (size_t first = 0; first < links.size(); first += kHandshakesAtOnce) {
    connectTogether(links.subspan(first, std::min(kHandshakesAtOnce, links.size() - first)));
  }
}

void Cluster::connectTogether(std::span<Link> links) {
  std::vector<Plugin::Handle> handles(links.size());
  std::vector<void*> listeners(links.size());
  for (size_t i = 0; i < links.size(); ++i) {
    listeners[i] = plugin(links[i].to).listen(seat(links[i].to).homeOf(links[i].channel), handles[i]);
  }
  const auto describeWaits = [&] {
    const Link& link = *std::find_if_not(links.begin(), links.end(), isUp);
    return text("\nrank {} is connecting to rank {} on channel {}", link.from, link.to, link.channel);
  };

  noteProgress();
  while (!std::all_of(links.begin(), links.end(), isUp)) {
    requireProgress(describeWaits);
    for (size_t i = 0; i < links.size(); ++i) {
      Link& link = links[i];
      if (isUp(link)) continue;
      if (!link.sender) link.sender = plugin(link.from).connect(seat(link.from).homeOf(link.channel), handles[i]);
      if (!link.receiver) link.receiver = plugin(link.to).accept(listeners[i]);
      if (isUp(link)) noteProgress();
    }
    network_->advanceTo(now_ + kStepPeriod);
    for (int rank = 0; rank < size(); ++rank) step(rank);
  }
}

void Cluster::sweep(const std::function<void(int)>& visit) {
  if (sweeps_++ % kSweepsInPhase == 0) drawPhases();
  if (!std::ranges::is_sorted(turns_, {}, &Turn::phase)) std::ranges::stable_sort(turns_, {}, &Turn::phase);
  const Nanoseconds start = now_;
  network_->takeProcessorTime();
  for (Turn& turn : turns_) {
    if (turn.phase >= pollPeriod_) {
      turn.phase -= pollPeriod_;
      continue;
    }
    network_->advanceTo(start + turn.phase);
    visit(turn.rank);
    turn.phase += network_->takeProcessorTime();
  }
  network_->advanceTo(start + pollPeriod_);
}

// The phases start afresh, so that two sides meet the same ones in each burst.
void Cluster::idle(Nanoseconds time) {
  for (const Nanoseconds end = now_ + time; now_ < end;) {
    network_->advanceTo(std::min(end, now_ + kStillPollPeriod));
    for (int rank = 0; rank < size(); ++rank) step(rank);
  }
  random_ = Random(++seed_);
  sweeps_ = 0;
  noteProgress();
}

void Cluster::step(int rank) {
  if (now_ < nextSteps_[rank]) return;
  nextSteps_[rank] = now_ + kStepPeriod;
  plugin(rank).step();
}

void Cluster::requireProgress(const std::function<std::string()>& describeWaits) {
  if (now_ - lastProgress_ > kDeadlock) throw std::runtime_error("deadlock: nothing moved for 5 s" + describeWaits());
  if (now_ - lastProgress_ > kStill) network_->advanceTo(now_ + kStillPollPeriod);
}

}  // namespace braid::fabric
