#include "cli/bench/bench.h"

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "cli/bench/offload_exchanger.h"
#include "cli/bench/plot.h"
#include "cli/bench/rank.h"
#include "cli/bench/remote_hosts.h"
#include "cli/bench/report.h"
#include "cli/ranks/coordinator.h"
#include "cli/ranks/rendezvous.h"
#include "cli/shared/files.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::bench {
namespace {

using ranks::Coordinator;

constexpr int kDefaultRanks = 2;
constexpr size_t kFewestChannels = 2;

// The processes of the ranks that this command starts: its own children, or those of its agents under --hosts.
class RankProcesses {
 public:
  explicit RankProcesses(RemoteHosts* remote) : remote_(remote) {}

  // Starts a child for each rank whose socket is empty, and fills that in.
  void startMissing(std::vector<Descriptor>& sockets, const RankCommand& command) {
    const int count = static_cast<int>(sockets.size());
    for (int rank = 0; rank < count; ++rank) {
      if (sockets[rank]) {
        children_.emplace_back();
        continue;
      }
      std::array<Descriptor, 2> ends = ranks::socketPair();
      sockets[rank] = std::move(ends[0]);
      children_.emplace_back(SIGKILL, [&] { command.execute(rank, count, ends[1]); });
    }
  }

  std::string awaitExit(int rank, Clock::time_point deadline) {
    if (!owns(rank)) return "";
    return remote_ != nullptr ? remote_->awaitEnd(rank, deadline) : children_[rank].awaitEnd(deadline);
  }

  // Answers their last step, and waits for them. Throws if one exits badly, as after a sanitizer's finding.
  void finish(Coordinator& coordinator, Clock::duration timeout) {
    for (int rank = 0; rank < coordinator.size(); ++rank) {
      if (owns(rank)) coordinator.send(rank, encode(0));
    }
    const auto deadline = Clock::now() + timeout;
    for (int rank = 0; rank < coordinator.size(); ++rank) {
      const std::string end = awaitExit(rank, deadline);
      if (!end.empty()) throw std::runtime_error(text("{} {} after the run", coordinator.nameOf(rank), end));
    }
  }

 private:
  bool owns(int rank) const { return remote_ != nullptr || children_[rank]; }

  RemoteHosts* remote_;                 // null without --hosts
  std::vector<ChildProcess> children_;  // by rank
};

void show(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write the report to standard output");
  }
}

template <class Value>
std::vector<Value> gather(Coordinator& coordinator) {
  std::vector<Value> values;
  for (const std::string& body : coordinator.gather()) values.push_back(decode<Value>(body));
  return values;
}

void checkRanksAgree(const BenchOptions& options, Coordinator& coordinator, BenchReport& report) {
  report.rankInfos = gather<RankInfo>(coordinator);
  const RankInfo& first = report.rankInfos.front();
  size_t devices = first.devices.size();
  for (int rank = 1; rank < coordinator.size(); ++rank) {
    const RankInfo& other = report.rankInfos[rank];
    if (other.sharedOptions != first.sharedOptions) {
      throw std::runtime_error(text("rank {} has '{}' but rank 0 has '{}'; give every rank the same flags", rank,
                                    printable(other.sharedOptions), first.sharedOptions));
    }
    if (other.pluginName != first.pluginName) {
      throw std::runtime_error(text("rank {} loaded {} but rank 0 loaded {}; give every rank the same plugin", rank,
                                    printable(other.pluginName), printable(first.pluginName)));
    }
    devices = std::min(devices, other.devices.size());
  }
  report.channels = options.engine != kProxyEngine ? 1
                    : options.channels != 0        ? options.channels
                                                   : static_cast<int>(std::max(kFewestChannels, devices));
  coordinator.broadcast(encode(report.channels));
}

void relayHandles(Coordinator& coordinator) {
  const std::vector<Handles> byListener = gather<Handles>(coordinator);
  for (int rank = 0; rank < coordinator.size(); ++rank) {
    Handles theirs;
    for (const Handles& handles : byListener) theirs.push_back(handles.at(rank));
    coordinator.send(rank, encode(theirs));
  }
}

void awaitStart(Coordinator& coordinator) {
  for (int step = 0; step < 2; ++step) {  // the buffers are filled, and then every rank is awake
    coordinator.gather();
    coordinator.broadcast();
  }
}

double secondsEach(int64_t nanoseconds, const SizeResult& result) {
  return static_cast<double>(nanoseconds) / 1e9 / static_cast<double>(result.iterations);
}

// A burst lasts as long as its slowest rank: a sender can finish while its bytes are still in a socket's buffer.
void awaitBurst(Coordinator& coordinator, bool timed, SizeResult& result) {
  const std::vector<int64_t> nanoseconds = gather<int64_t>(coordinator);
  coordinator.broadcast();
  if (!timed) return;
  result.seconds += secondsEach(*std::max_element(nanoseconds.begin(), nanoseconds.end()), result);
  for (int rank = 0; rank < coordinator.size(); ++rank) result.elapsed[rank] += secondsEach(nanoseconds[rank], result);
}

void gatherResults(Coordinator& coordinator, const BenchReport& report, SizeResult& result) {
  std::vector<std::vector<double>> transfers;
  for (const RankResult& ofRank : gather<RankResult>(coordinator)) {
    result.wrongBytes += ofRank.wrongBytes;
    if ((report.schedule || report.stress) && transfers.empty()) result.messages = ofRank.messagesEach;
    std::vector<double>& waits = transfers.emplace_back();
    for (const int64_t nanoseconds : ofRank.waitNs) waits.push_back(secondsEach(nanoseconds, result));
  }
  coordinator.broadcast();
  std::vector<std::string> hosts(coordinator.size());
  std::ranges::transform(report.rankInfos, hosts.begin(), &RankInfo::host);
  result.rankTimes = timeRanks(transfers, hosts);
}

volatile std::sig_atomic_t askedToEnd = 0;

// Tells the ranks, as they begin each iteration, whether it is the last. Returns how many there were.
uint64_t iterateFor(std::chrono::duration<double> duration, Coordinator& coordinator) {
  const auto start = Clock::now();
  uint64_t iterations = 0;
  for (bool last = false; !last; ++iterations) {
    coordinator.gather();
    last = askedToEnd != 0 || Clock::now() - start >= duration;
    coordinator.broadcast(encode(last));
  }
  return iterations;
}

SizeResult measure(const BenchOptions& options, Coordinator& coordinator, const BenchReport& report, size_t peerBytes) {
  const ExchangePlan plan = makePlan(options, 0, coordinator.size(), report.channels, peerBytes);
  SizeResult result{peerBytes, plan.chunkBytes, plan.messagesSent(), 0, 0, static_cast<uint64_t>(options.iterations)};
  if (report.schedule) result.chunkBytes = options.chunkBytes;
  if (options.engine == kOneSidedEngine) {
    result.chunkBytes = peerBytes;
    result.messages = coordinator.size() - 1;
  } else if (options.engine == kOffloadEngine) {
    const offload::EngineLayout layout = OffloadExchanger::layoutFor(0, coordinator.size());
    result.chunkBytes = layout.slotBytes;
    result.messages = (coordinator.size() - 1) * layout.passesFor(peerBytes);
  }
  result.elapsed.resize(coordinator.size());
  for (const Burst& burst : makeBursts(options, coordinator.size(), peerBytes)) {
    awaitStart(coordinator);
    awaitBurst(coordinator, burst.timed, result);
  }
  if (options.durationSeconds > 0) {
    std::signal(SIGUSR1, [](int /*number*/) { askedToEnd = 1; });
    awaitStart(coordinator);
    result.iterations = iterateFor(std::chrono::duration<double>(options.durationSeconds), coordinator);
    awaitBurst(coordinator, true, result);
  }
  gatherResults(coordinator, report, result);
  return result;
}

void runSweep(const BenchOptions& options, Coordinator& coordinator, BenchReport& report) {
  checkRanksAgree(options, coordinator, report);
  if (!options.json) show(formatHeading(options, report));
  relayHandles(coordinator);
  for (const size_t peerBytes :
       report.schedule ? report.schedule->sweep(options) : sweep(options, coordinator.size())) {
    report.results.push_back(measure(options, coordinator, report, peerBytes));
    if (!options.json) show(formatRow(report, report.results.back()));
  }
  report.totals = gather<RankTotals>(coordinator);
}

void addError(BenchReport& report, const std::string& lines) {
  if (!lines.empty()) appendItem(report.error, lines, "\n");
}

void writePlot(const OutputFile& file, BenchReport& report) {
  try {
    const std::string svg = plotReport(report);
    if (svg.empty()) return;
    file.write(svg);
    printError(text("braid bench: the plot is in {}", file.path().string()));
  } catch (const std::exception& error) {
    addError(report, error.what());
  }
}

}  // namespace

int run(const BenchOptions& options, const std::vector<std::string>& arguments) {
  RankCommand command{arguments, Environment::ofProcess().variables(), options.rankSettings};
  const ranks::LaunchFlags flags = options.hosts
                                       ? ranks::LaunchFlags{.ownRanks = true, .ownFlag = "--hosts"}
                                       : ranks::LaunchFlags{options.rendezvous, options.job, options.ranks != 0};
  const auto launch = ranks::detectLaunch(flags, command.environment);
  BenchReport report{launch ? launch->launcher : "self",
                     launch ? launch->ranks : std::max(options.ranks, kDefaultRanks)};
  std::optional<RemoteHosts> remote;
  if (options.hosts) {
    remote.emplace(options, arguments, command.environment);
    report = {.launcher = remote->launcher(), .ranks = countRanks(remote->hosts()), .hosts = remote->hosts()};
  }
  report.stress = options.stress;
  if (!options.schedule.empty()) {
    report.schedule =
        std::make_shared<LoadedSchedule>(options.schedule, launch || remote ? report.ranks : options.ranks);
    report.ranks = report.schedule->geometry().ranks;
    if (report.ranks > ranks::kLargestJob) {
      throw Error(Fault::kUsage, "the schedule has {} ranks; give one of at most {}", report.ranks, ranks::kLargestJob);
    }
  }
  for (const RankSetting& setting : options.rankSettings) {
    if (setting.rank < report.ranks) continue;
    throw Error(Fault::kUsage, "--rank-env names rank {}, but the ranks are 0 to {}; change it, or start more ranks",
                setting.rank, report.ranks - 1);
  }
  ranks::raiseDescriptorLimit();
  if (!launch) command.environment.emplace("NCCL_SOCKET_IFNAME", "lo");
  if (launch && launch->rank != 0) {
    command.execute(launch->rank, launch->ranks, ranks::joinRankZero(*launch, options.timeout()));
  }

  std::optional<OutputFile> plotFile;
  if (!options.plot.empty()) plotFile.emplace(options.plot);

  // The ranks are held until the report is out, since a launcher kills the job when the first of them fails.
  std::optional<Coordinator> coordinator;
  // It is destroyed first, so that no child lives to complain that its socket has closed.
  RankProcesses processes(remote ? &*remote : nullptr);
  bool finished = false;
  try {
    std::vector<Descriptor> sockets(report.ranks);
    if (launch) sockets = ranks::admitRanks(*launch, options.timeout());
    if (remote) sockets = remote->start();
    processes.startMissing(sockets, command);
    coordinator.emplace(std::move(sockets), options.timeout(), std::bind_front(&RankProcesses::awaitExit, &processes));
    for (int rank = 0; remote && rank < report.ranks; ++rank) coordinator->setHost(rank, remote->hostOf(rank).name);
    runSweep(options, *coordinator, report);
    processes.finish(*coordinator, options.timeout());
    if (!options.json) show(formatSummary(report));
    finished = true;
    if (report.wrongBytes() != 0) report.error = text("{} bytes arrived wrong", report.wrongBytes());
  } catch (const std::exception& error) {
    report.error = error.what();
  }
  if (remote) addError(report, remote->end());
  if (plotFile) writePlot(*plotFile, report);
  printErrors("braid bench", report.error);
  if (options.json) show(formatJson(options, report));
  const int status = report.error.empty() ? 0 : 1;
  // This gives a launcher's ranks their exit status. It may then kill this process at any time.
  if (coordinator && finished) coordinator->broadcast(encode(status));
  dieIfInterrupted();
  return status;
}

}  // namespace braid::bench
