#include "cli/doctor/doctor.h"

#include <csignal>
#include <cstdio>

#include "cli/doctor/blame.h"
#include "cli/doctor/comparison.h"
#include "cli/doctor/link_checker.h"
#include "cli/doctor/report.h"
#include "cli/doctor/schedule.h"
#include "cli/ranks/rendezvous.h"
#include "cli/shared/text.h"
#include "common/codec.h"
#include "common/error.h"

namespace braid::doctor {
namespace {

constexpr int kFit = 0;
constexpr int kUnfit = 1;
constexpr int kUnfinished = 3;  // says nothing of the host

// Meeting keeps to its timeout, unless it is stuck in the resolver or on a shared folder.
class MeetingAlarm {
 public:
  explicit MeetingAlarm(std::chrono::milliseconds timeout) {
    std::signal(SIGALRM, [](int) {
      constexpr std::string_view kWords =
          "braid doctor: the ranks' meeting is stuck on a host name or a folder; give --rendezvous an address\n";
      [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, kWords.data(), kWords.size());
      ::_exit(kUnfinished);
    });
    ::alarm(std::chrono::ceil<std::chrono::seconds>(timeout).count() + 15);
  }
  ~MeetingAlarm() { ::alarm(0); }
  MeetingAlarm(const MeetingAlarm&) = delete;
  MeetingAlarm& operator=(const MeetingAlarm&) = delete;
};

template <class Meet>
auto meetInTime(Meet meet, const ranks::Launch& launch, const Options& options) {
  const MeetingAlarm alarm(options.timeout);
  return meet(launch, options.timeout);
}

Cluster examineHosts(ranks::Coordinator& coordinator, Agent& own, const Options& options) {
  const Order examine{.kind = Order::kExamine, .limitMs = options.timeout.count()};
  std::vector<std::optional<RankFacts>> facts;
  for (const auto& answer : askAgents(coordinator, own, std::vector(coordinator.size(), examine))) {
    facts.push_back(answer ? std::optional(codec::decode<RankFacts>(*answer)) : std::nullopt);
  }
  return Cluster(std::move(facts));
}

void reportFailures(const ranks::Coordinator& coordinator, const Cluster& cluster, Findings& findings) {
  for (int rank = 0; rank < coordinator.size(); ++rank) {
    const std::optional<std::string>& failure = coordinator.failureOf(rank);
    if (!failure) continue;
    Findings ofRank;
    if (coordinator.hasOtherVersion(rank)) {
      ofRank.addHere(Grade::kError, "version-differs", "", *failure, "install one Braid on all hosts");
    } else {
      ofRank.addHere(Grade::kError, "rank-lost", "", text("rank {} dropped out: {}", rank, *failure),
                     "check that the host is up and not overloaded, and its way to rank 0");
    }
    findings.adopt(ofRank, coordinator.hostOf(rank).empty() ? coordinator.nameOf(rank) : coordinator.hostOf(rank));
  }
  for (size_t site = 0; site < cluster.sites.size(); ++site) {
    const std::string& cause = cluster.sites[site].unusable;
    if (cause.empty()) continue;
    findings.add(Grade::kError, "rail-unusable", {cluster.placeOf(site)}, "Braid cannot start on this rail: " + cause,
                 "look in `dmesg` for a port that flaps or a driver that is stuck");
  }
}

Findings diagnose(ranks::Coordinator& coordinator, Agent& own, Cluster& cluster, const Options& options) {
  Findings findings;
  for (const Machine& host : cluster.hosts) {
    for (const size_t rank : host.ranks) {
      findings.adopt(cluster.ranks[rank]->network.findings, host.name);
      findings.adopt(cluster.ranks[rank]->software.findings, host.name);
    }
  }
  LinkChecker checker(coordinator, own, cluster, options);
  surveyLinks(cluster, options, std::bind_front(&LinkChecker::check, &checker), findings);
  reportFailures(coordinator, cluster, findings);
  blameLinks(cluster, findings);
  compareHosts(cluster, findings);

  std::erase_if(findings.all, [&](const Finding& finding) {
    return std::find(options.ignored.begin(), options.ignored.end(), finding.code) != options.ignored.end();
  });
  std::stable_sort(findings.all.begin(), findings.all.end(),
                   [](const Finding& a, const Finding& b) { return a.grade < b.grade; });
  return findings;
}

// A verdict that nobody could read must not pass for one.
int printReport(const Cluster& cluster, const Findings& findings, int status, const Options& options) {
  const std::string report = options.json ? jsonReport(cluster, findings, status) : textReport(cluster, findings);
  if (std::fputs(report.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return status;
  printError("braid doctor: cannot write the report: " + describeErrno(errno));
  return status == kFit ? kUnfinished : status;
}

int lead(const std::optional<ranks::Launch>& launch, const Options& options) {
  ranks::raiseDescriptorLimit();
  ranks::Coordinator coordinator(launch ? meetInTime(ranks::admitRanks, *launch, options) : std::vector<Descriptor>(1),
                                 kAnswerGrace);
  coordinator.awaitHellos();
  Agent own(options);
  Cluster cluster = examineHosts(coordinator, own, options);
  const Findings findings = diagnose(coordinator, own, cluster, options);
  const Grade mildestFault = options.strict ? Grade::kWarning : Grade::kError;
  const bool unfit = !findings.all.empty() && findings.all.front().grade <= mildestFault;
  const int status = printReport(cluster, findings, unfit ? kUnfit : kFit, options);
  // A launcher may kill this process at any time after this.
  coordinator.broadcast(codec::encode(Order{Order::kExit, status}));
  return status;
}

}  // namespace

int run(const Options& options) {
  for (const std::string& code : options.ignored) {
    if (std::find(kCodes.begin(), kCodes.end(), code) != kCodes.end()) continue;
    throw Error(Fault::kUsage, "--ignore: no finding is called '{}'; they are {}", code, joined(kCodes, ", "));
  }
  const ranks::Flags flags{options.rendezvous, "doctor " + options.job};
  const auto launch = options.local ? std::nullopt : ranks::detectLaunch(flags, Environment::ofProcess().variables());
  const bool leads = !launch || launch->rank == 0;
  try {
    return leads ? lead(launch, options) : serveCoordinator(meetInTime(ranks::joinRankZero, *launch, options), options);
  } catch (const std::exception& error) {
    printError(text("braid doctor: {}", error.what()));
    if (!leads || !options.json) return kUnfinished;
    Findings findings;
    findings.quote(Grade::kError, "check-failed", error.what(), "run it again");
    findings.all.back().places.clear();
    return printReport(Cluster({}), findings, kUnfinished, options);
  }
}

}  // namespace braid::doctor
