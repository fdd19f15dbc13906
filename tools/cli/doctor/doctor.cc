#include "cli/doctor/doctor.h"

#include <csignal>
#include <cstdio>

#include "cli/doctor/comparison.h"
#include "cli/doctor/diagnosis.h"
#include "cli/doctor/link_checker.h"
#include "cli/doctor/link_survey.h"
#include "cli/doctor/report.h"
#include "cli/ranks/rendezvous.h"
#include "cli/shared/text.h"
#include "common/codec.h"
#include "common/error.h"

namespace braid::doctor {
namespace {

constexpr int kFit = 0;
constexpr int kUnfit = 1;
constexpr int kUnfinished = 3;  // says nothing of the host

// The rendezvous keeps to its timeout, unless it is stuck in the resolver or on a shared folder.
class RendezvousAlarm {
 public:
  explicit RendezvousAlarm(std::chrono::milliseconds timeout) {
    std::signal(SIGALRM, [](int) {
      constexpr std::string_view kWords =
          "braid doctor: the ranks' meeting is stuck on a host name or a folder; give --rendezvous an address\n";
      [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, kWords.data(), kWords.size());
      ::_exit(kUnfinished);
    });
    ::alarm(std::chrono::ceil<std::chrono::seconds>(timeout).count() + 15);
  }
  ~RendezvousAlarm() { ::alarm(0); }
  RendezvousAlarm(const RendezvousAlarm&) = delete;
  RendezvousAlarm& operator=(const RendezvousAlarm&) = delete;
};

template <class Meet>
auto meetWithAlarm(Meet meet, const ranks::JobLaunch& launch, const DoctorOptions& options) {
  const RendezvousAlarm alarm(options.timeout);
  return meet(launch, options.timeout);
}

ClusterModel examineHosts(ranks::Coordinator& coordinator, RankAgent& own, const DoctorOptions& options) {
  const DoctorRequest examine{.kind = DoctorRequest::kExamine, .limitMs = options.timeout.count()};
  std::vector<std::optional<RankFacts>> facts;
  for (const auto& answer : askAgents(coordinator, own, std::vector(coordinator.size(), examine))) {
    facts.push_back(answer ? std::optional(codec::decode<RankFacts>(*answer)) : std::nullopt);
  }
  return ClusterModel(std::move(facts));
}

void reportFailures(const ranks::Coordinator& coordinator, const ClusterModel& cluster, Findings& findings) {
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
  for (size_t port = 0; port < cluster.ports.size(); ++port) {
    const std::string& cause = cluster.ports[port].unusable;
    if (cause.empty()) continue;
    findings.add(Grade::kError, "rail-unusable", {cluster.locationOf(port)},
                 "Braid cannot start on this rail: " + cause,
                 "look in `dmesg` for a port that flaps or a driver that is stuck");
  }
}

Findings diagnose(ranks::Coordinator& coordinator, RankAgent& own, ClusterModel& cluster,
                  const DoctorOptions& options) {
  Findings findings;
  for (const ClusterHost& host : cluster.hosts) {
    for (const size_t rank : host.ranks) {
      findings.adopt(cluster.ranks[rank]->network.findings, host.name);
      findings.adopt(cluster.ranks[rank]->software.findings, host.name);
    }
  }
  LinkChecker checker(coordinator, own, cluster, options);
  surveyLinks(cluster, options, std::bind_front(&LinkChecker::check, &checker), findings);
  reportFailures(coordinator, cluster, findings);
  diagnoseLinks(cluster, findings);
  compareHosts(cluster, findings);

  std::erase_if(findings.all, [&](const Finding& finding) {
    return std::find(options.ignored.begin(), options.ignored.end(), finding.code) != options.ignored.end();
  });
  std::stable_sort(findings.all.begin(), findings.all.end(),
                   [](const Finding& a, const Finding& b) { return a.grade < b.grade; });
  return findings;
}

// A verdict that nobody could read must not pass for one.
int printReport(const ClusterModel& cluster, const Findings& findings, int status, const DoctorOptions& options) {
  const std::string report = options.json ? jsonReport(cluster, findings, status) : textReport(cluster, findings);
  if (std::fputs(report.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return status;
  printError("braid doctor: cannot write the report: " + describeErrno(errno));
  return status == kFit ? kUnfinished : status;
}

int coordinate(const std::optional<ranks::JobLaunch>& launch, const DoctorOptions& options) {
  ranks::raiseDescriptorLimit();
  ranks::Coordinator coordinator(
      launch ? meetWithAlarm(ranks::admitRanks, *launch, options) : std::vector<Descriptor>(1), kAnswerGrace);
  coordinator.awaitHellos();
  RankAgent own(options);
  ClusterModel cluster = examineHosts(coordinator, own, options);
  const Findings findings = diagnose(coordinator, own, cluster, options);
  const Grade mildestFault = options.strict ? Grade::kWarning : Grade::kError;
  const bool unfit = !findings.all.empty() && findings.all.front().grade <= mildestFault;
  const int status = printReport(cluster, findings, unfit ? kUnfit : kFit, options);
  // A launcher may kill this process at any time after this.
  coordinator.broadcast(codec::encode(DoctorRequest{DoctorRequest::kExit, status}));
  return status;
}

}  // namespace

int run(const DoctorOptions& options) {
  for (const std::string& code : options.ignored) {
    if (std::find(kCodes.begin(), kCodes.end(), code) != kCodes.end()) continue;
    throw Error(Fault::kUsage, "--ignore: no finding is called '{}'; they are {}", code, joined(kCodes, ", "));
  }
  const ranks::LaunchFlags flags{options.rendezvous, "doctor " + options.job};
  const auto launch = options.local ? std::nullopt : ranks::detectLaunch(flags, Environment::ofProcess().variables());
  const bool coordinates = !launch || launch->rank == 0;
  try {
    return coordinates ? coordinate(launch, options)
                       : serveCoordinator(meetWithAlarm(ranks::joinRankZero, *launch, options), options);
  } catch (const std::exception& error) {
    printError(text("braid doctor: {}", error.what()));
    if (!coordinates || !options.json) return kUnfinished;
    Findings findings;
    findings.quote(Grade::kError, "check-failed", error.what(), "run it again");
    findings.all.back().locations.clear();
    return printReport(ClusterModel({}), findings, kUnfinished, options);
  }
}

}  // namespace braid::doctor
