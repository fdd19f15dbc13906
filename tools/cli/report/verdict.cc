#include "cli/report/verdict.h"

#include <fmt/chrono.h>

#include <limits>
#include <map>

#include "cli/report/outages.h"
#include "cli/shared/text.h"
#include "cli/top/waits.h"

namespace braid::report {
namespace {

using top::nameOf;
using Kind = top::RootCause::Kind;

constexpr int kFlapsAfter = 3;

struct Conclusion {
  enum Weight : uint8_t { kStopsJob, kSlowsJob, kOver };

  Weight weight = kOver;
  double time = 0;
  std::string words;
};

std::string nameOf(const Port& port) { return text("{} on {}", port.rail, port.host); }

std::vector<std::string> namesOf(const std::vector<ProcessId>& processes) {
  std::vector<std::string> names;
  names.reserve(processes.size());
  for (const ProcessId& who : processes) names.push_back(nameOf(who));
  return names;
}

class Judge {
 public:
  explicit Judge(const Job& job) : job_(job), outages_(findOutages(job)), cutOffs_(findCutOffs(job, outages_)) {}

  std::vector<Conclusion> run() {
    for (const CutOff& cutOff : cutOffs_) judgeCutOff(cutOff);
    for (const Outage& outage : outages_) judgeOutage(outage);
    judgeStalls();
    judgeFailures();
    judgeFallbacks();
    judgeSlowRails();
    return std::move(conclusions_);
  }

 private:
  bool isCutOff(const std::string& host) const { return std::ranges::count(cutOffs_, host, &CutOff::host) != 0; }

  void judgeCutOff(const CutOff& cutOff) {
    std::vector<std::string> lost;
    for (const Outage& outage : outages_) {
      if (outage.lostLink && cutOff.isDueTo(outage)) lost.push_back(outage.ports.front().rail);
    }
    const std::string others = someOf({cutOff.from.begin(), cutOff.from.end()});
    std::string words =
        text("{} was CUT OFF from {} at {}, and no route came back.", cutOff.host, others, dateAndTime(cutOff.since));
    if (!lost.empty()) {
      words += text(" It lost the link of {}: check the cables and the switch.", someOf(lost));
    } else if (cutOff.from.size() == 1) {
      words += " Either end may be at fault: check both hosts and their switches with `braid doctor`.";
    } else {
      words += " Check that it is running, and its switch and firewall.";
    }
    conclusions_.push_back({Conclusion::kStopsJob, cutOff.since, words});
  }

  void judgeOutage(const Outage& outage) {
    const bool cutsOff = std::ranges::any_of(cutOffs_, [&](const CutOff& cutOff) { return cutOff.isDueTo(outage); });
    if (cutsOff && outage.times < kFlapsAfter) return;
    const std::string part = outage.ports.size() == 1 ? nameOf(outage.ports.front())
                                                      : text("The path between {} and {}", nameOf(outage.ports.front()),
                                                             nameOf(outage.ports.back()));
    const char* const how = outage.lostLink ? "lost its link" : "fell silent";
    const std::string since = dateAndTime(outage.lastAt);
    if (outage.times >= kFlapsAfter) {
      conclusions_.push_back({Conclusion::kSlowsJob, outage.firstAt,
                              text("{} FLAPS: it {} {} times from {} to {}. Check its cable and transceivers.", part,
                                   how, outage.times, dateAndTime(outage.firstAt), since)});
    } else if (outage.backAt) {
      conclusions_.push_back(
          {Conclusion::kOver, outage.firstAt,
           text("{} {} at {}, and was back after {}.", part, how, since, shortTime(*outage.backAt - outage.lastAt))});
    } else if (!outage.carriesBootstrap) {
      conclusions_.push_back({Conclusion::kSlowsJob, outage.firstAt,
                              text("{} is DOWN: it {} at {}. Check its cable and switch port.", part, how, since)});
    }
    if (outage.backAt || !outage.carriesBootstrap || cutsOff) return;
    conclusions_.push_back({Conclusion::kStopsJob, outage.lastAt,
                            text("{} carries NCCL's BOOTSTRAP, and {} at {}. A new communicator hangs until it is "
                                 "back: check its cable and switch port.",
                                 part, how, since)});
  }

  // A process with no stall on record waits for nobody. Each wait is given as it would stand at the record's end.
  top::Snapshot lastWaits(double end) const {
    std::map<std::string, top::ProcessSnapshot> processes;
    for (const Record& record : job_) {
      const Event* const event = lastStalls(record);
      if (event == nullptr) continue;
      processes[record.who.id].who = record.who;
      for (const Stall& stall : std::get<Stalls>(event->what)) {
        processes[stall.peer.id].who = stall.peer;
        // Had the network held it up, a route would have been given up. So it is the peer that does not answer.
        const telemetry::Wait what = stall.what == telemetry::Wait::kGpu ? stall.what : telemetry::Wait::kData;
        processes[record.who.id].peers.push_back(
            {.who = stall.peer, .waits = {{what, stall.seconds + end - event->time}}});
      }
    }
    top::Snapshot snapshot;
    for (auto& [id, process] : processes) snapshot.processes.push_back(std::move(process));
    return snapshot;
  }

  void judgeStalls() {
    double end = 0;
    for (const Record& record : job_) end = std::max(end, record.events.back().time);
    for (const top::RootCause& root : top::findRoots(lastWaits(end), /*stall=*/0)) {
      // Behind a host that is cut off, everybody waits.
      if (!cutOffs_.empty() && root.kind != Kind::kGpu) continue;
      std::string words = headline(root, dateAndTime(end - root.seconds));
      if (!root.waiting.empty()) words += text(" Waiting: {}.", someOf(namesOf(root.waiting)));
      conclusions_.push_back({Conclusion::kStopsJob, end - root.seconds, words});
      for (const ProcessId& who : root.who) explained_.insert(who.id);
    }
  }

  static std::string headline(const top::RootCause& root, const std::string& since) {
    const std::string name = nameOf(root.who.front());
    if (root.kind == Kind::kGpu) return text("{} waited for its GPU from {}. Look for an Xid in `dmesg`.", name, since);
    if (root.kind == Kind::kCycle) {
      return text("A CYCLE of waits began at {}, among {}. Do all ranks call the same collectives in the same order?",
                  since, someOf(namesOf(root.who)));
    }
    return text(
        "{} (pid {}) was STUCK from {}: it was waited for, and has no wait of its own on record. It was "
        "stopped, busy elsewhere, or did not call the collective.",
        name, root.who.front().pid, since);
  }

  // The first failure is the one that the others follow from.
  void judgeFailures() {
    const Record* reporter = nullptr;
    const Event* first = nullptr;
    for (const Record& record : job_) {
      for (const Event& event : record.events) {
        if (!std::holds_alternative<Failure>(event.what) || (first != nullptr && first->time <= event.time)) continue;
        reporter = &record;
        first = &event;
      }
    }
    if (first == nullptr) return;
    const auto& failure = std::get<Failure>(first->what);
    if (isCutOff(reporter->who.host) || isCutOff(failure.peer.host) || explained_.contains(failure.peer.id)) return;
    const std::string when = dateAndTime(first->time);
    conclusions_.push_back({Conclusion::kStopsJob, first->time,
                            failure.peerLeft
                                ? text("{} (pid {}) LEFT at {}, while {} still needed it. Its own log has the cause.",
                                       nameOf(failure.peer), failure.peer.pid, when, nameOf(reporter->who))
                                : text("{} FAILED at {}: {}", nameOf(reporter->who), when, failure.message)});
  }

  void judgeFallbacks() {
    std::set<std::string> pairs;
    double since = std::numeric_limits<double>::max();
    for (const Record& record : job_) {
      std::map<std::string, double> onTcp;
      for (const Event& event : record.events) {
        const auto* const incident = std::get_if<Incident>(&event.what);
        if (incident != nullptr && incident->kind == Incident::kOnTcp) onTcp[incident->place.peerHost] = event.time;
        if (incident != nullptr && incident->kind == Incident::kOnRdma) onTcp.erase(incident->place.peerHost);
      }
      for (const auto& [host, time] : onTcp) {
        pairs.insert(text("{} to {}", record.who.host, host));
        since = std::min(since, time);
      }
    }
    if (pairs.empty()) return;
    conclusions_.push_back({Conclusion::kSlowsJob, since,
                            text("RDMA traffic has gone over TCP since {}, which is much slower: from {}.",
                                 dateAndTime(since), someOf({pairs.begin(), pairs.end()}))});
  }

  // Where processes share a rail, the latest word on it stands.
  void judgeSlowRails() {
    std::map<Port, const Event*> latest;
    for (const Record& record : job_) {
      for (const Event& event : record.events) {
        const auto* const incident = std::get_if<Incident>(&event.what);
        if (incident == nullptr || (incident->kind != Incident::kRailSlow && incident->kind != Incident::kRailSound))
          continue;
        const Event*& known = latest[{record.who.host, incident->place.rail}];
        if (known == nullptr || known->time <= event.time) known = &event;
      }
    }
    for (const auto& [port, event] : latest) {
      const auto& incident = std::get<Incident>(event->what);
      const std::string when = dateAndTime(event->time);
      if (incident.kind == Incident::kRailSound) {
        conclusions_.push_back({Conclusion::kOver, event->time, text("{} was slow until {}.", nameOf(port), when)});
        continue;
      }
      conclusions_.push_back({Conclusion::kSlowsJob, event->time,
                              text("{} is SLOW against its peers, as found at {}. Check its link speed, its PCIe link "
                                   "and its switch port.",
                                   nameOf(port), when)});
    }
  }

  const Job& job_;
  const std::vector<Outage> outages_;
  const std::vector<CutOff> cutOffs_;
  std::set<std::string> explained_;  // processes at which waits end
  std::vector<Conclusion> conclusions_;
};

}  // namespace

std::vector<std::string> judge(const Job& job) {
  std::vector<Conclusion> conclusions = Judge(job).run();
  std::ranges::stable_sort(conclusions, {}, [](const Conclusion& one) { return std::pair(one.weight, one.time); });
  std::vector<std::string> lines;
  for (const Conclusion& conclusion : conclusions) {
    if (std::ranges::count(lines, conclusion.words) == 0) lines.push_back(conclusion.words);
  }
  return lines;
}

std::string dateAndTime(double time) { return text("{:%F %T}", fmt::localtime(static_cast<std::time_t>(time))); }

std::string someOf(const std::vector<std::string>& names) { return abridged(names, /*most=*/3); }

}  // namespace braid::report
