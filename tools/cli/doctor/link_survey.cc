#include "cli/doctor/link_survey.h"

#include "cli/doctor/diagnosis.h"
#include "common/text.h"

namespace braid::doctor {
namespace {

// A silent link holds up its whole round, so a rail is given up after failing with so many sound peers.
constexpr size_t kPeersToGiveUp = 4;
// A busy host can make a sound link look bad, but nothing makes a bad one look sound.
constexpr int kAttemptsIfDead = 2;
constexpr int kAttemptsIfSlow = 3;
// Once so many of a rail's links have stayed bad, the rest of them are believed.
constexpr int kProofsEnough = 2;

class LinkSurvey {
 public:
  LinkSurvey(ClusterModel& cluster, const DoctorOptions& options, const CheckLinks& check)
      : cluster_(cluster),
        options_(options),
        check_(check),
        deadline_(std::chrono::steady_clock::now() + options.budget),
        histories_(cluster.ports.size()) {}

  void run(Findings& findings) {
    const size_t all = roundsFor(cluster_.hosts.size());
    const size_t wanted = options_.rounds == 0 ? all : std::min<size_t>(all, options_.rounds);
    size_t round = 0;
    while (round < wanted && hasTime()) runRound(round++);
    std::vector<size_t> doubtful;
    while (!(doubtful = nextDoubtful()).empty() && hasTime()) recheck(doubtful);

    if (round < wanted || !doubtful.empty()) {
      findings.add(
          Grade::kWarning, "links-unchecked", {},
          text("time ran out after {} of {}, before bad links could be confirmed", round, counted(wanted, "round")),
          "raise --budget, or check fewer pairs with --rounds");
    }
    reportUnchecked(findings);
  }

 private:
  struct PortHistory {
    bool worked = false;
    std::vector<size_t> failedWith;
  };

  bool hasTime() const { return std::chrono::steady_clock::now() < deadline_; }

  bool isGivenUp(size_t port) const {
    const PortHistory& history = histories_[port];
    const size_t soundPeers = std::count_if(history.failedWith.begin(), history.failedWith.end(),
                                            [&](size_t peer) { return histories_[peer].worked; });
    return !cluster_.ports[port].unusable.empty() || (!history.worked && soundPeers >= kPeersToGiveUp);
  }

  // Interfaces go first: RDMA connections are set up over one that works.
  void runRound(size_t round) {
    std::array<std::vector<size_t>, 2> stages;
    for (const auto& [host, other] : pairsOfRound(round, cluster_.hosts.size())) {
      for (const PortPair& ends : cluster_.pairRails(host, other)) {
        if (!isGivenUp(ends[0]) && !isGivenUp(ends[1])) {
          stages[cluster_.ports[ends[0]].rail.isRdma() ? 1 : 0].push_back(cluster_.links.size());
        }
        cluster_.links.push_back({ends});
      }
    }
    for (const auto& stage : stages) attempt(stage, options_.duration);
  }

  void recheck(const std::vector<size_t>& links) {
    int attempts = 0;
    for (const size_t index : links) attempts = std::max(attempts, cluster_.links[index].attempts);
    attempt(links, options_.duration * (1 << attempts));
  }

  void attempt(const std::vector<size_t>& links, std::chrono::milliseconds duration) {
    if (!links.empty()) check_(links, duration);
    for (const size_t index : links) {
      RailLink& link = cluster_.links[index];
      const bool isFirst = ++link.attempts == 1;
      for (const size_t end : {0, 1}) {
        PortHistory& history = histories_[link.ends[end]];
        history.worked = history.worked || link.state == RailLink::kWorks;
        if (isFirst && link.state == RailLink::kDead) history.failedWith.push_back(link.ends[1 - end]);
      }
    }
  }

  // Bad links that deserve another chance, no two of them on one host.
  std::vector<size_t> nextDoubtful() {
    markSlowLinks(cluster_, options_);
    const auto isBad = [](const RailLink& link) { return link.state == RailLink::kDead || link.slow; };
    const auto isProven = [](const RailLink& link) {
      return link.attempts >= (link.slow ? kAttemptsIfSlow : kAttemptsIfDead);
    };
    std::vector<std::array<int, 2>> proofs(cluster_.ports.size());  // of being dead, and slow
    for (const RailLink& link : cluster_.links) {
      for (const size_t end : link.ends) proofs[end][link.slow] += isBad(link) && isProven(link);
    }
    std::vector<bool> taken(cluster_.hosts.size());
    std::vector<size_t> chosen;
    for (size_t index = 0; index < cluster_.links.size(); ++index) {
      const RailLink& link = cluster_.links[index];
      const auto mustWait = [&](size_t end) {
        return proofs[end][link.slow] >= kProofsEnough || taken[cluster_.ports[end].host];
      };
      if (!isBad(link) || isProven(link) || std::any_of(link.ends.begin(), link.ends.end(), mustWait)) continue;
      for (const size_t end : link.ends) taken[cluster_.ports[end].host] = true;
      chosen.push_back(index);
    }
    return chosen;
  }

  void reportUnchecked(Findings& findings) const {
    std::vector<const RailLink*> unchecked;
    for (const RailLink& link : cluster_.links) {
      const bool explained = isGivenUp(link.ends[0]) || isGivenUp(link.ends[1]);
      if (link.state == RailLink::kUnchecked && !explained) unchecked.push_back(&link);
    }
    if (unchecked.empty()) return;
    const RailLink& first = *unchecked.front();
    findings.add(Grade::kWarning, "links-unchecked",
                 {cluster_.locationOf(first.ends[0]), cluster_.locationOf(first.ends[1])},
                 text("{} went unchecked, first this one: {}", counted(unchecked.size(), "link"),
                      first.cause.empty() ? "one end seemed dead at the time" : first.cause),
                 "mend the other findings, and run again");
  }

  ClusterModel& cluster_;
  const DoctorOptions& options_;
  const CheckLinks& check_;
  const std::chrono::steady_clock::time_point deadline_;
  std::vector<PortHistory> histories_;  // for each port
};

}  // namespace

void surveyLinks(ClusterModel& cluster, const DoctorOptions& options, const CheckLinks& check, Findings& findings) {
  LinkSurvey(cluster, options, check).run(findings);
}

}  // namespace braid::doctor
