// The pure parts of `braid top`: rates, the search for the root of a hang, the frame, JSON and metrics.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "cli/top/frame.h"
#include "cli/top/history.h"
#include "cli/top/metrics.h"
#include "cli/top/nic_counters.h"
#include "cli/top/snapshot_json.h"
#include "common/error.h"

namespace braid::top {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

constexpr telemetry::Stamp kSecond = 1'000'000'000;

CountersCopy countersAt(telemetry::Stamp now, uint64_t sent) {
  CountersCopy counters{.process = {.heartbeat = now}, .rails = {{.sent = sent}}};
  counters.rails[0].name.set("eth0");
  counters.connections = {{.id = 1, .peer = {.process = 2}, .publishedAt = now, .bytes = sent, .routeCount = 1}};
  counters.connections[0].routes[0].bytes = sent;
  return counters;
}

TEST(RateHistory, RatesGoByWhenTheCountersWerePublishedNotByWhenTheyWereRead) {
  RateHistory history;
  EXPECT_EQ(history.advance(countersAt(10 * kSecond, 500), 10 * kSecond + 90'000'000).traffic.sendRate, 0);
  const ProcessSnapshot process = history.advance(countersAt(12 * kSecond, 2500), 12 * kSecond);
  EXPECT_DOUBLE_EQ(process.traffic.sendRate, 1000);
  EXPECT_DOUBLE_EQ(process.peers.at(0).traffic.sendRate, 1000);
  EXPECT_DOUBLE_EQ(process.peers[0].routes.at(0).traffic.sendRate, 1000);

  const ProcessSnapshot silent = history.advance(countersAt(12 * kSecond, 2500), 16 * kSecond);
  EXPECT_EQ(std::pair(silent.state, silent.traffic.sendRate), std::pair(ProcessState::kStuck, 0.0));
}

TEST(RateHistory, ARouteIsNotDownForAnIdleConnectionsOldRecord) {
  const auto stateWithDownAt = [](telemetry::Stamp downAt) {
    CountersCopy counters = countersAt(5 * kSecond, 500);
    counters.connections[0].routes[0].state = RouteStatus::kActive;
    telemetry::ConnectionRecord other = counters.connections[0];
    other.id = 2;
    other.publishedAt = downAt;
    other.routes[0].state = RouteStatus::kDown;
    counters.connections.push_back(other);
    return RateHistory().advance(counters, 6 * kSecond).peers.at(0).routes.at(0).state;
  };
  EXPECT_EQ(stateWithDownAt(kSecond), RouteStatus::kActive);
  EXPECT_EQ(stateWithDownAt(6 * kSecond), RouteStatus::kDown);
}

TEST(RateHistory, PercentilesAreTheirBucketsLimitsAndForgetThePast) {
  CountersCopy counters = countersAt(kSecond, 0);
  const auto add = [&](int count, uint64_t nanoseconds) {
    while (count-- > 0) counters.connections[0].latencies.add(nanoseconds);
  };
  add(60, 1100);
  add(35, 5000);
  add(5, 1'000'000);
  RateHistory history;
  const Percentiles early = history.advance(counters, kSecond).latency.value();
  EXPECT_EQ(std::tuple(early.p50, early.p90, early.p99), std::tuple(1536e-9, 6144e-9, 1048576e-9));
  add(10, 100);
  EXPECT_EQ(history.advance(counters, 61 * kSecond).latency.value().p99, 1024e-9);
}

ProcessId rank(int number) { return {std::to_string(number), text("h{}", number), 100 + number, number}; }

struct Awaited {
  int peer;
  Wait what = Wait::kData;
  double seconds = 5;
};

ProcessSnapshot process(int number, const std::vector<Awaited>& waits = {},
                        ProcessState state = ProcessState::kRunning) {
  ProcessSnapshot made{.who = rank(number), .state = state};
  for (const Awaited& one : waits) made.peers.push_back({.who = rank(one.peer), .waits = {{one.what, one.seconds}}});
  return made;
}

std::vector<std::string> rootsOf(std::vector<ProcessSnapshot> processes) {
  std::vector<std::string> sentences;
  for (const RootCause& root : findRoots({.processes = std::move(processes)}, 2)) sentences.push_back(describe(root));
  return sentences;
}

TEST(Waits, LeadToTheOneRankThatWaitsForNobody) {
  EXPECT_THAT(rootsOf({process(0, {{1}}), process(1, {{2, Wait::kBuffer, 9}, {0}}), process(2), process(3)}),
              ElementsAre(AllOf(StartsWith("rank 2 on h2 (pid 102) runs, and waits for no peer"),
                                HasSubstr("Waiting for 9.00s: rank 1 on h1. Behind that: rank 0 on h0."))));
}

TEST(Waits, ThatAreShortAreNone) { EXPECT_THAT(rootsOf({process(0, {{1, Wait::kData, 1.9}}), process(1)}), IsEmpty()); }

TEST(Waits, InACircleAreNamedOnceInTheirOrder) {
  EXPECT_THAT(rootsOf({process(0, {{1}}), process(1, {{2}}), process(2, {{3}}), process(3, {{1}})}),
              ElementsAre(AllOf(HasSubstr("CYCLE of waits: rank 1 on h1 -> rank 2 on h2 -> rank 3 on h3 -> rank 1"),
                                HasSubstr(": rank 0 on h0."))));
}

TEST(Waits, ForAnAcknowledgementBlameTheLinkOnlyIfThePeerRuns) {
  const ProcessSnapshot sender = process(0, {{1, Wait::kAcknowledgement}});
  EXPECT_THAT(rootsOf({sender, process(1, {{0}})}),
              ElementsAre(StartsWith("rank 0 on h0 cannot reach rank 1 on h1: no acknowledgement comes")));
  EXPECT_THAT(rootsOf({sender, process(1, {{0}}, ProcessState::kStopped)}), ElementsAre(HasSubstr("101) is STOPPED")));
  EXPECT_THAT(rootsOf({sender}), ElementsAre(HasSubstr("out of sight, to rank 1 on h1")));
}

// Every name is a peer's, and means something to a terminal, to JSON and to Prometheus.
Snapshot unruly() {
  const std::string name = "a\x1b[2J\"}\n\\\xff" + std::string(50, 'x');
  Snapshot snapshot{.time = 1e9, .hosts = {name}, .processes = {process(0, {{1}})}};
  snapshot.rails = {{.host = name, .name = name, .nic = {{"np_cnp_sent", "congestion", 7, 2}}}};
  ProcessSnapshot& self = snapshot.processes[0];
  self.rails = {{name, {.sent = 42}, {{name, name, 1e6, 2e6}}}};
  PeerSnapshot& peer = self.peers[0];
  self.who.host = peer.who.host = peer.lastCause = name;
  peer.sinceFailover = 1;
  peer.routes = {{.rail = name, .remote = name, .state = RouteStatus::kDown}};
  return snapshot;
}

TEST(Frames, FitAnyScreenAndHoldOnlyPrintableAscii) {
  const Snapshot snapshot = unruly();
  const std::vector<RootCause> roots = findRoots(snapshot, 2);
  for (const size_t width : {1, 9, 40, 80, 300}) {
    for (const size_t height : {1, 2, 3, 24}) {
      for (View view{0, 99}; view.page < View::kPages; ++view.page) {
        const std::vector<TextLine> lines = screenFrame({snapshot, roots, 2}, view, width, height);
        EXPECT_EQ(lines.size(), height);
        for (const TextLine& line : lines) {
          EXPECT_LE(line.text.size(), width);
          EXPECT_THAT(line.text, testing::MatchesRegex("[ -~]*"));
        }
      }
    }
  }
  EXPECT_THAT(plainFrame({snapshot, roots, 2}, 1000, 9), HasSubstr(R"(FAILOVER 1.00s ago, rank 0 on a\x1b[2J"}\x0a)"));
}

TEST(Frames, SayWhichMitigationIsActiveOnARailAndWhy) {
  CountersCopy counters = countersAt(kSecond, 1);
  telemetry::Mitigations& mitigations = counters.rails[0].mitigations;
  mitigations[0] = {.trials = 1};
  mitigations[1] = {.rateWithout = 125'000, .rateWith = 500'000, .trials = 1, .active = 1};
  mitigations[1].evidence.set("a route lagged");
  const Snapshot snapshot{.processes = {RateHistory().advance(counters, kSecond)}, .rails = {{.name = "eth0"}}};
  const std::string frame = plainFrame({snapshot, {}, 2}, 1000, 9);
  EXPECT_THAT(frame, HasSubstr("borrowing, 1.00M to 4.00M: a route lagged"));
  EXPECT_THAT(frame, testing::Not(HasSubstr("spraying")));
}

TEST(Metrics, KeepNamesInsideTheirQuotes) {
  const std::string rail = R"(rail="a\\x1b[2J\"}\\x0a\\\\xff)" + std::string(50, 'x') + '"';
  EXPECT_THAT(formatMetrics(unruly()),
              AllOf(HasSubstr("\nbraid_sent_bytes_total{rank=\"0\"," + rail + "} 42\n"),
                    HasSubstr("\nbraid_routes{" + rail + ",state=\"down\"} 1\n"),
                    HasSubstr("\n# TYPE braid_nic_events_total counter\n"), Not(HasSubstr("\x1b"))));
}

TEST(Metrics, AreBoundedInNumber) {
  Snapshot snapshot;
  for (size_t i = 0; i < kMostSeries + 5; ++i) snapshot.processes.push_back(process(i, {}, ProcessState::kDead));
  EXPECT_THAT(formatMetrics(snapshot), HasSubstr("\nbraid_omitted_series 5\n"));
}

std::vector<Snapshot> read(std::string_view content) { return readSnapshots(std::as_bytes(std::span(content))); }

std::string refusalOf(std::string_view content) {
  try {
    return text("{} read", read(content).size());
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Snapshots, ReadBackAsWrittenAlsoBehindSrunsLabels) {
  const std::string line = formatJson(unruly(), {});
  const std::vector<Snapshot> both = read("\xef\xbb\xbf 0: " + line + "\r\n11: " + line);
  ASSERT_EQ(both.size(), 2U);
  EXPECT_EQ(formatJson(join(both), {}), line);
}

TEST(Snapshots, ThatAreNoneAreRefusedWithTheLine) {
  const std::string line = formatJson(unruly(), {});
  EXPECT_THAT(refusalOf(line + "ssh: no route"), StartsWith("line 2: this is no snapshot"));
  EXPECT_THAT(refusalOf(line.substr(0, 99)), HasSubstr("cut off"));
  EXPECT_THAT(refusalOf(R"({"schema_version":2})"), HasSubstr("schema_version is 2"));
  EXPECT_THAT(refusalOf('{' + std::string(100'000, '[')), HasSubstr("nests over 16 deep"));
  EXPECT_THAT(refusalOf(""), HasSubstr("no snapshot; make one"));
}

TEST(NicCounters, AreThoseThatSysfsHasUnderTheRailsOwnFolder) {
  const std::filesystem::path root = text("{}nic-{}", testing::TempDir(), getpid());
  const std::filesystem::path port = root / "class/infiniband/mlx5_0/ports/1";
  for (const auto& [file, value] : {std::pair("counters/port_xmit_wait", "12"),
                                    {"counters/link_downed", "N/A (no PMA)"},
                                    {"hw_counters/np_cnp_sent", "3"},
                                    {"hw_counters/roce_adp_retrans", "4"}}) {
    std::filesystem::create_directories((port / file).parent_path());
    std::ofstream(port / file) << value << '\n';
  }
  const auto countersOf = [&](std::string_view device) {
    telemetry::RailRecord rail{.port = 1, .kind = RailKind::kRoce};
    rail.device.set(device);
    std::vector<std::string> found;
    for (const NicCounter& one : readNicCounters(root, rail)) found.push_back(text("{} {}", one.kind, one.total));
    return found;
  };
  EXPECT_THAT(countersOf("mlx5_0"), ElementsAre("pause 12", "congestion 3", "retransmit 4"));
  EXPECT_THAT(countersOf("../infiniband/mlx5_0"), IsEmpty());
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace braid::top
