#include "bench/coordinator.h"

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "bench/plan.h"
#include "bench/report.h"
#include "bench/team.h"
#include "common/text.h"
#include "ranks/rendezvous.h"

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
  report.channels = options.channels != 0 ? options.channels : static_cast<int>(std::max(kFewestChannels, devices));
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

// A burst lasts as long as its slowest rank: a sender can finish while its bytes are still in a socket's buffer.
double awaitSeconds(Team& team) {
  const std::vector<int64_t> nanoseconds = gather<int64_t>(team);
  team.answerAll();
  return static_cast<double>(*std::max_element(nanoseconds.begin(), nanoseconds.end())) / 1e9;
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

Result measure(const Options& options, Team& team, int channels, size_t peerBytes) {
  const Plan plan = makePlan(options, 0, team.size(), channels, peerBytes);
  Result result{peerBytes, plan.chunkBytes, plan.messagesSent(), 0, 0, static_cast<uint64_t>(options.iterations)};
  for (const Burst& burst : makeBursts(options, team.size(), peerBytes)) {
    awaitStart(team);
    const double seconds = awaitSeconds(team);
    if (burst.timed) result.seconds += seconds / options.iterations;
  }
  if (options.durationSeconds > 0) {
    std::signal(SIGUSR1, [](int /*number*/) { askedToEnd = 1; });
    awaitStart(team);
    result.iterations = iterateFor(std::chrono::duration<double>(options.durationSeconds), team);
    result.seconds = awaitSeconds(team) / static_cast<double>(result.iterations);
  }
  for (const uint64_t bytes : gather<uint64_t>(team)) result.wrongBytes += bytes;
  team.answerAll();
  return result;
}

void conduct(const Options& options, Team& team, Report& report) {
  greet(options, team, report);
  if (!options.json) show(formatHeading(options, report));
  relayHandles(team);
  for (const size_t peerBytes : sweep(options, team.size())) {
    report.results.push_back(measure(options, team, report.channels, peerBytes));
    if (!options.json) show(formatRow(report, report.results.back()));
  }
  report.totals = gather<Totals>(team);
  team.dismissChildren();
  if (!options.json) show(formatSummary(report));
}

void complain(std::string_view lines) {
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    printError(text("braid bench: {}", line));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  }
}

}  // namespace

int run(const Options& options, const std::vector<std::string>& arguments) {
  RankCommand command{arguments, Environment::ofProcess().variables(), options.rankSettings};
  const auto launch = ranks::detectLaunch({options.rendezvous, options.job, options.ranks != 0}, command.environment);
  Report report{launch ? launch->launcher : "self", launch ? launch->ranks : std::max(options.ranks, kDefaultRanks)};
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

  // The ranks are held until the report is out, since a launcher kills the job when the first of them fails.
  std::optional<Team> team;
  bool finished = false;
  try {
    team.emplace(launch ? ranks::admitRanks(*launch, options.timeout()) : std::vector<Descriptor>(report.ranks),
                 command, options.timeout());
    conduct(options, *team, report);
    finished = true;
    if (report.wrongBytes() != 0) report.error = text("{} bytes arrived wrong", report.wrongBytes());
  } catch (const std::exception& error) {
    report.error = error.what();
  }
  complain(report.error);
  if (options.json) show(formatJson(options, report));
  const int status = report.error.empty() ? 0 : 1;
  if (team && finished) team->dismissOthers(status);
  return status;
}

}  // namespace braid::bench
