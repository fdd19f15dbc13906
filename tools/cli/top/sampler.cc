#include "cli/top/sampler.h"

#include "cli/top/nic_counters.h"
#include "common/error.h"
#include "common/system.h"

namespace braid::top {
namespace {

constexpr size_t kMostSegments = 1024;
constexpr size_t kMostRefusals = 16;
constexpr double kDeadStayFor = 60;  // seconds
constexpr int kSearchPauseFactor = 20;

// A writer that was preempted in the middle of a record needs time to finish it.
CountersCopy readPatiently(const MappedSegment& segment) {
  CountersCopy counters = readCounters(segment.bytes());
  for (int tries = 0; counters.unreadable != 0 && tries < 3; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    counters = readCounters(segment.bytes());
  }
  return counters;
}

}  // namespace

Snapshot Sampler::take() {
  if (SteadyClock().now() >= nextSearch_) search();
  Snapshot snapshot{.time = toSeconds(std::chrono::system_clock::now().time_since_epoch()), .notes = refusals_};
  for (auto entry = watched_.begin(); entry != watched_.end();) {
    WatchedProcess& watched = entry->second;
    std::optional<ProcessSnapshot> process;
    try {
      process = sample(watched);
    } catch (const Error& error) {
      snapshot.notes.push_back(text("process {} is left out: {}", watched.holder.pid, error.what()));
    }
    if (!process) {
      entry = watched_.erase(entry);
      continue;
    }
    if (process->state != ProcessState::kDead) addRails(watched, *process, snapshot.rails);
    if (std::ranges::count(snapshot.hosts, process->who.host) == 0) snapshot.hosts.push_back(process->who.host);
    snapshot.processes.push_back(std::move(*process));
    ++entry;
  }
  if (snapshot.hosts.empty()) snapshot.hosts.push_back(hostName());
  rateNicCounters(snapshot.rails);
  return snapshot;
}

// A host can have a hundred thousand descriptors, so the pause grows with the time that they took.
void Sampler::search() {
  const Time start = SteadyClock().now();
  refusals_.clear();
  for (const pid_t pid : pids_.empty() ? allPids() : pids_) {
    const auto owns = [&](const auto& entry) {
      return entry.second.owned && entry.second.holder.pid == pid && entry.second.holder.holds();
    };
    if (std::ranges::any_of(watched_, owns)) continue;
    for (const SegmentHolder& holder : holdersIn(pid)) {
      try {
        consider(holder);
      } catch (const Error& error) {
        if (refusals_.size() == kMostRefusals || !holder.holds()) continue;
        refusals_.push_back(text("process {} is left out: {}", pid, error.what()));
      }
    }
  }
  nextSearch_ = start + kSearchPauseFactor * (SteadyClock().now() - start);
}

void Sampler::consider(const SegmentHolder& holder) {
  const auto known = watched_.find(holder.inode);
  if (known != watched_.end() && known->second.owned) return;
  if (watched_.size() == kMostSegments) throw Error(Fault::kUsage, "there are over {}; use --pid", kMostSegments);
  auto segment = std::make_unique<MappedSegment>(holder);
  if (!segment->isSetUp()) return;
  const auto preamble = segment->bytes().first(std::min(segment->bytes().size(), sizeof(telemetry::Preamble)));
  const pid_t owner = readCounters(preamble).self.pid;
  const bool owned = owner == holder.innerPid();
  // Among chosen processes, a child does not show that its parent is dead.
  if (owned || (known == watched_.end() && pids_.empty())) watched_[holder.inode] = {holder, std::move(segment), owned};
}

std::optional<ProcessSnapshot> Sampler::sample(WatchedProcess& watched) const {
  const bool held = watched.holder.holds();
  CountersCopy counters = readPatiently(*watched.segment);
  // An older whole is better than a newer part, unless the record stays unreadable.
  const std::optional<CountersCopy>& before = watched.history.counters();
  if (const size_t unreadable = counters.unreadable; before && unreadable > before->unreadable) {
    counters = *before;
    counters.unreadable = unreadable;
  }
  ProcessSnapshot process =
      watched.history.advance(std::move(counters), SteadyClock().now().time_since_epoch().count());
  if (watched.owned) process.localPid = watched.holder.pid;
  if (held && watched.owned) {
    if (watched.holder.isStopped()) process.state = ProcessState::kStopped;
    return process;
  }
  if (process.peers.empty() || process.sinceHeartbeat > kDeadStayFor) return std::nullopt;
  process.state = ProcessState::kDead;
  return process;
}

void Sampler::addRails(const WatchedProcess& watched, const ProcessSnapshot& process,
                       std::vector<RailSnapshot>& rails) const {
  for (const telemetry::RailRecord& record : watched.history.counters()->rails) {
    const auto use = std::ranges::find(process.rails, record.name.view(), &RailUse::name);
    if (use == process.rails.end()) continue;
    const auto isThis = [&](const RailSnapshot& rail) {
      return rail.host == process.who.host && rail.name == use->name;
    };
    auto rail = std::ranges::find_if(rails, isThis);
    if (rail == rails.end()) {
      rail = rails.insert(rail, {process.who.host,
                                 use->name,
                                 record.kind,
                                 record.up != 0,
                                 record.speedMbps,
                                 {},
                                 nicCounters(watched, record)});
    }
    if (process.state == ProcessState::kRunning) rail->up = record.up != 0;
    rail->changes = std::max<uint64_t>(rail->changes, record.changes);
    rail->slow |= record.slow != 0;
    rail->traffic += use->traffic;
  }
}

std::vector<NicCounter> Sampler::nicCounters(const WatchedProcess& watched, const telemetry::RailRecord& rail) const {
  if (!sysfsRoot_.empty()) return readNicCounters(sysfsRoot_, rail);
  const SegmentHolder& holder = watched.holder;
  if (holder.user == ::geteuid()) {
    const std::string& root = watched.history.counters()->sysfsRoot;
    return readNicCounters(text("/proc/{}/{}/{}", holder.pid, root.starts_with('/') ? "root" : "cwd", root), rail);
  }
  // Another user must not choose which files we open. Its interfaces are ours only in the same namespace.
  if (rail.kind == RailKind::kIp && !holder.sharesOurNetwork()) return {};
  return readNicCounters("/sys", rail);
}

void Sampler::rateNicCounters(std::vector<RailSnapshot>& rails) {
  const Time now = SteadyClock().now();
  decltype(nicTotals_) totals;
  for (RailSnapshot& rail : rails) {
    for (NicCounter& counter : rail.nic) {
      const std::array key{rail.host, rail.name, counter.name};
      totals[key] = counter.total;
      const auto before = nicTotals_.find(key);
      if (before == nicTotals_.end() || before->second >= counter.total) continue;
      counter.rate = static_cast<double>(counter.total - before->second) / toSeconds(now - nicTotalsAt_);
    }
  }
  nicTotals_ = std::move(totals);
  nicTotalsAt_ = now;
}

}  // namespace braid::top
