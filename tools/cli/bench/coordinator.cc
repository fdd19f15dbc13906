#include "cli/bench/coordinator.h"

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "cli/bench/cluster.h"
#include "cli/bench/interruption.h"
#include "cli/bench/offloader.h"
#include "cli/bench/plot.h"
#include "cli/bench/report.h"
#include "cli/bench/team.h"
#include "cli/ranks/rendezvous.h"
#include "cli/shared/output_file.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::bench {
namespace {

constexpr int kDefaultRanks = 2;
constexpr size_t kFewestChannels = 2;

void show(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write the report to standard output");
  }
}

template <class Value>
std::vector<Value> gather(Team& team) {
  std::vector<Value> values;
  for (const std::string& body : team.gather()) values.push_back(decode<Value>(body));
  return values;
}

void greet(const Options& options, Team& team, Report& report) {
  report.greetings = gather<Greeting>(team);
  const Greeting& first = report.greetings.front();
  size_t devices = first.devices.size();
  for (int rank = 1; rank < team.size(); ++rank) {
    const Greeting& other = report.greetings[rank];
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
  report.channels = options.offload         ? 1
                    : options.channels != 0 ? options.channels
                                            : static_cast<int>(std::max(kFewestChannels, devices));
  team.answerAll(encode(report.channels));
}

void relayHandles(Team& team) {
  const std::vector<Handles> byListener = gather<Handles>(team);
  for (int rank = 0; rank < team.size(); ++rank) {
    Handles theirs;
    for (const Handles& handles : byListener) theirs.push_back(handles.at(rank));
    team.answer(rank, encode(theirs));
  }
}

void awaitStart(Team& team) {
  for (int step = 0; step < 2; ++step) {  // the buffers are filled, and then every rank is awake
    team.gather();
    team.answerAll();
  }
}

double secondsEach(int64_t nanoseconds, const Result& result) {
  return static_cast<double>(nanoseconds) / 1e9 / static_cast<double>(result.iterations);
}

// A burst lasts as long as its slowest rank: a sender can finish while its bytes are still in a socket's buffer.
void awaitBurst(Team& team, bool timed, Result& result) {
  const std::vector<int64_t> nanoseconds = gather<int64_t>(team);
  team.answerAll();
  if (!timed) return;
  result.seconds += secondsEach(*std::max_element(nanoseconds.begin(), nanoseconds.end()), result);
  for (int rank = 0; rank < team.size(); ++rank) result.elapsed[rank] += secondsEach(nanoseconds[rank], result);
}

void awaitTallies(Team& team, const Report& report, Result& result) {
  std::vector<std::vector<double>> transfers;
  for (const Tally& tally : gather<Tally>(team)) {
    result.wrongBytes += tally.wrongBytes;
    if ((report.script || report.stress) && transfers.empty()) result.messages = tally.messagesEach;
    std::vector<double>& waits = transfers.emplace_back();
    for (const int64_t nanoseconds : tally.waitNs) waits.push_back(secondsEach(nanoseconds, result));
  }
  team.answerAll();
  std::vector<std::string> hosts(team.size());
  std::ranges::transform(report.greetings, hosts.begin(), &Greeting::host);
  result.rankTimes = timeRanks(transfers, hosts);
}

volatile std::sig_atomic_t askedToEnd = 0;

// Tells the ranks, as they begin each iteration, whether it is the last. Returns how many there were.
uint64_t iterateFor(std::chrono::duration<double> duration, Team& team) {
  const auto start = Clock::now();
  uint64_t iterations = 0;
  for (bool last = false; !last; ++iterations) {
    team.gather();
    last = askedToEnd != 0 || Clock::now() - start >= duration;
    team.answerAll(encode(last));
  }
  return iterations;
}

Result measure(const Options& options, Team& team, const Report& report, size_t peerBytes) {
  const Plan plan = makePlan(options, 0, team.size(), report.channels, peerBytes);
  Result result{peerBytes, plan.chunkBytes, plan.messagesSent(), 0, 0, static_cast<uint64_t>(options.iterations)};
  if (report.script) result.chunkBytes = options.chunkBytes;
  if (report.offload) {
    const offload::Layout layout = Offloader::layoutFor(0, team.size());
    result.chunkBytes = layout.slotBytes;
    result.messages = (team.size() - 1) * layout.passesFor(peerBytes);
  }
  result.elapsed.resize(team.size());
  for (const Burst& burst : makeBursts(options, team.size(), peerBytes)) {
    awaitStart(team);
    awaitBurst(team, burst.timed, result);
  }
  if (options.durationSeconds > 0) {
    std::signal(SIGUSR1, [](int /*number*/) { askedToEnd = 1; });
    awaitStart(team);
    result.iterations = iterateFor(std::chrono::duration<double>(options.durationSeconds), team);
    awaitBurst(team, true, result);
  }
  awaitTallies(team, report, result);
  return result;
}

void conduct(const Options& options, Team& team, Report& report) {
  greet(options, team, report);
  if (!options.json) show(formatHeading(options, report));
  relayHandles(team);
  for (const size_t peerBytes : report.script ? report.script->sweep(options) : sweep(options, team.size())) {
    report.results.push_back(measure(options, team, report, peerBytes));
    if (!options.json) show(formatRow(report, report.results.back()));
  }
  report.totals = gather<Totals>(team);
  team.dismissOwn();
  if (!options.json) show(formatSummary(report));
}

void complain(std::string_view lines) {
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    printError(text("braid bench: {}", line));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  }
}

void addError(Report& report, const std::string& lines) {
  if (!lines.empty()) appendItem(report.error, lines, "\n");
}

void writePlot(const OutputFile& file, Report& report) {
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

int run(const Options& options, const std::vector<std::string>& arguments) {
  RankCommand command{arguments, Environment::ofProcess().variables(), options.rankSettings};
  const ranks::Flags flags = options.hosts ? ranks::Flags{.ownRanks = true, .ownFlag = "--hosts"}
                                           : ranks::Flags{options.rendezvous, options.job, options.ranks != 0};
  const auto launch = ranks::detectLaunch(flags, command.environment);
  Report report{launch ? launch->launcher : "self", launch ? launch->ranks : std::max(options.ranks, kDefaultRanks)};
  std::optional<Cluster> cluster;
  if (options.hosts) {
    cluster.emplace(options, arguments, command.environment);
    report = {.launcher = cluster->launcher(), .ranks = countRanks(cluster->hosts()), .hosts = cluster->hosts()};
  }
  report.offload = options.offload;
  report.stress = options.stress;
  if (!options.schedule.empty()) {
    report.script = std::make_shared<Script>(options.schedule, launch || cluster ? report.ranks : options.ranks);
    report.ranks = report.script->geometry().ranks;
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
  std::optional<Team> team;
  bool finished = false;
  try {
    std::vector<Descriptor> sockets(report.ranks);
    if (launch) sockets = ranks::admitRanks(*launch, options.timeout());
    if (cluster) sockets = cluster->start();
    team.emplace(std::move(sockets), command, cluster ? &*cluster : nullptr, options.timeout());
    conduct(options, *team, report);
    finished = true;
    if (report.wrongBytes() != 0) report.error = text("{} bytes arrived wrong", report.wrongBytes());
  } catch (const std::exception& error) {
    report.error = error.what();
  }
  if (cluster) addError(report, cluster->end());
  if (plotFile) writePlot(*plotFile, report);
  complain(report.error);
  if (options.json) show(formatJson(options, report));
  const int status = report.error.empty() ? 0 : 1;
  if (team && finished) team->dismissOthers(status);
  Interruption::dieIfAny();
  return status;
}

}  // namespace braid::bench
