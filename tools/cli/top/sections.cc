#include "cli/top/sections.h"

#include <cmath>
#include <map>
#include <tuple>

#include "cli/shared/text.h"

namespace braid::top {
namespace {

using enum TableColumn::Kind;

constexpr double kRecent = 60;  // seconds for which a failover is news

std::string bitRate(double bytesPerSecond) { return shortNumber(8 * bytesPerSecond); }

std::string latencyAt(const std::optional<Percentiles>& latency, double Percentiles::*percentile) {
  return latency ? shortTime(*latency.*percentile) : "-";
}

std::string briefly(const ProcessId& who) {
  return who.rank ? text("{}@{}", *who.rank, who.host) : text("pid{}@{}", who.pid, who.host);
}

auto orderOf(const ProcessId& who) { return std::tie(who.rank, who.host, who.pid); }

bool isDown(const RouteSnapshot& route) { return route.state == RouteStatus::kDown; }
bool isFallback(const RouteSnapshot& route) { return route.tcpFallback && route.state == RouteStatus::kActive; }
bool failedOverLately(const PeerSnapshot& peer) { return peer.sinceFailover.value_or(kRecent) < kRecent; }

// 0 unless it has lasted `stall`.
double longestWait(const ProcessSnapshot& process, const PeerSnapshot& peer, double stall) {
  const bool counts = process.state == ProcessState::kRunning && !peer.waits.empty();
  return counts && peer.waits.front().seconds >= stall ? peer.waits.front().seconds : 0;
}

std::string_view wordsOf(Wait wait) {
  constexpr std::array<std::string_view, 7> kWords{"nothing", "a buffer", "credit",     "an acknowledgement",
                                                   "data",    "a route",  "its own GPU"};
  return kWords[static_cast<size_t>(wait)];
}

// `keyOf` is least for the worst.
template <typename Item>
Section sectionOf(std::string_view subject, std::vector<Item> items, auto keyOf, std::vector<TableColumn> columns,
                  auto addRow) {
  std::ranges::stable_sort(items, {}, keyOf);
  const size_t rows = items.size();
  return {subject, rows, std::move(columns),
          [items = std::move(items), addRow](size_t row, TextTable& table) { addRow(items[row], table); }};
}

struct ProcessRow {
  const ProcessSnapshot* process;
  const PeerSnapshot* awaited = nullptr;  // longest
  size_t awaitedPeers = 0;
};

Section processSection(const Snapshot& snapshot, double stall) {
  std::vector<ProcessRow> rows;
  for (const ProcessSnapshot& process : snapshot.processes) {
    ProcessRow& row = rows.emplace_back(ProcessRow{&process});
    for (const PeerSnapshot& peer : process.peers) {
      const double seconds = longestWait(process, peer, stall);
      row.awaitedPeers += seconds > 0;
      if (seconds > (row.awaited ? row.awaited->waits.front().seconds : 0)) row.awaited = &peer;
    }
  }
  const auto keyOf = [](const ProcessRow& row) {
    return std::tuple(-static_cast<int>(row.process->state), !row.awaited, orderOf(row.process->who));
  };
  const auto addRow = [](const ProcessRow& row, TextTable& table) {
    const ProcessSnapshot& process = *row.process;
    std::string remark;
    if (process.state != ProcessState::kRunning) {
      remark = "silent for " + shortTime(process.sinceHeartbeat);
    } else if (row.awaited) {
      remark = text("waits {} for {}", shortTime(row.awaited->waits.front().seconds), briefly(row.awaited->who));
      if (row.awaitedPeers > 1) remark += text(" and {} more", row.awaitedPeers - 1);
    }
    table.add(process.state != ProcessState::kRunning ? Tone::kAlarm
              : row.awaited                           ? Tone::kWarning
                                                      : Tone::kPlain,
              {briefly(process.who), std::to_string(process.localPid), wordFor(process.state),
               bitRate(process.traffic.sendRate), bitRate(process.traffic.receiveRate),
               latencyAt(process.latency, &Percentiles::p50), latencyAt(process.latency, &Percentiles::p90),
               latencyAt(process.latency, &Percentiles::p99), std::to_string(process.peers.size()),
               std::to_string(process.failovers), remark});
  };
  // clang-format off
  return sectionOf("processes", std::move(rows), keyOf,
                   {{"PROCESS", kName}, {"PID", kNumber, 2}, {"STATE", kName}, {"SEND", kNumber}, {"RECV", kNumber},
                    {"P50", kNumber, 3}, {"P90", kNumber, 5}, {"P99", kNumber, 1}, {"PEERS", kNumber, 4},
                    {"FAILOVERS", kNumber, 1}, {"", kRemark}},
                   addRow);
  // clang-format on
}

// Empty if the NIC has no such counter.
std::string nicRate(const RailSnapshot& rail, std::string_view kind) {
  std::optional<double> sum;
  for (const NicCounter& counter : rail.nic) {
    if (counter.kind == kind) sum = sum.value_or(0) + counter.rate;
  }
  return sum ? shortNumber(std::ceil(*sum)) : "";
}

struct RailRow {
  const RailSnapshot* rail;
  size_t routes;
  size_t down;
};

// The first process that has any speaks for all.
std::string mitigationsOn(const RailSnapshot& rail, const Snapshot& snapshot) {
  for (const ProcessSnapshot& process : snapshot.processes) {
    const auto use = std::ranges::find(process.rails, rail.name, &RailUse::name);
    if (process.state == ProcessState::kDead || process.who.host != rail.host || use == process.rails.end()) continue;
    std::string list;
    for (const ActiveMitigation& one : use->mitigations) {
      const std::string rates = text(", {} to {}", bitRate(one.rateWithout), bitRate(one.rateWith));
      appendItem(list, text("{}{}: {}", one.name, one.rateWithout != 0 ? rates : "", one.evidence), "; ");
    }
    if (!list.empty()) return list;
  }
  return "";
}

Section railSection(const Snapshot& snapshot) {
  std::map<std::pair<std::string_view, std::string_view>, std::pair<size_t, size_t>> routes;
  for (const ProcessSnapshot& process : snapshot.processes) {
    if (process.state == ProcessState::kDead) continue;
    for (const PeerSnapshot& peer : process.peers) {
      for (const RouteSnapshot& route : peer.routes) {
        auto& [all, down] = routes[{process.who.host, route.rail}];
        ++all;
        down += isDown(route);
      }
    }
  }
  std::vector<RailRow> rows;
  for (const RailSnapshot& rail : snapshot.rails) {
    const auto [all, down] = routes[{rail.host, rail.name}];
    rows.push_back({&rail, all, down});
  }
  // Pauses and congestion marks are a busy fabric's daily life.
  static constexpr auto kLoses = [](const RailSnapshot& rail) {
    return std::ranges::any_of(rail.nic,
                               [](auto& c) { return c.rate > 0 && c.kind != "pause" && c.kind != "congestion"; });
  };
  const auto keyOf = [](const RailRow& row) {
    return std::tuple(row.rail->up, !row.rail->slow, ~row.down, !kLoses(*row.rail), row.routes == 0,
                      std::tie(row.rail->host, row.rail->name));
  };
  const auto addRow = [&](const RailRow& row, TextTable& table) {
    const RailSnapshot& rail = *row.rail;
    table.add(!rail.up || rail.slow           ? Tone::kAlarm
              : row.down != 0 || kLoses(rail) ? Tone::kWarning
                                              : Tone::kPlain,
              {text("{}@{}", rail.name, rail.host),
               !rail.up    ? "DOWN"
               : rail.slow ? "SLOW"
                           : "up",
               shortNumber(1e6 * static_cast<double>(rail.speedMbps)), bitRate(rail.traffic.sendRate),
               bitRate(rail.traffic.receiveRate), text("{}/{}", row.routes - row.down, row.routes),
               nicRate(rail, "pause"), nicRate(rail, "congestion"), nicRate(rail, "retransmit"), nicRate(rail, "drop"),
               nicRate(rail, "error"), mitigationsOn(rail, snapshot)});
  };
  // clang-format off
  return sectionOf("rails", std::move(rows), keyOf,
                   {{"RAIL", kName}, {"LINK", kName}, {"SPEED", kNumber, 5}, {"SEND", kNumber}, {"RECV", kNumber},
                    {"ROUTES", kNumber, 1}, {"PAUSE", kNumber, 2}, {"CONG", kNumber, 2}, {"RETX", kNumber, 2},
                    {"DROP", kNumber, 3}, {"ERR", kNumber, 4}, {"", kRemark}},
                   addRow);
  // clang-format on
}

// The worst first.
enum class PeerHealth { kLeft, kFailed, kWaiting, kOnTcp, kDegraded, kRecovered, kGood };

PeerHealth healthOf(const ProcessSnapshot& process, const PeerSnapshot& peer, double stall) {
  if (peer.left) return PeerHealth::kLeft;
  if (peer.failedConnections != 0) return PeerHealth::kFailed;
  if (longestWait(process, peer, stall) > 0) return PeerHealth::kWaiting;
  if (std::ranges::any_of(peer.routes, isFallback)) return PeerHealth::kOnTcp;
  if (std::ranges::any_of(peer.routes, isDown)) return PeerHealth::kDegraded;
  return failedOverLately(peer) ? PeerHealth::kRecovered : PeerHealth::kGood;
}

struct PeerRow {
  const ProcessSnapshot* process;
  const PeerSnapshot* peer;
  PeerHealth health;
};

// Those of a process that does not run are out of date.
std::vector<PeerRow> peersWorstFirst(const Snapshot& snapshot, double stall) {
  std::vector<PeerRow> rows;
  for (const ProcessSnapshot& process : snapshot.processes) {
    if (process.state != ProcessState::kRunning) continue;
    for (const PeerSnapshot& peer : process.peers) rows.push_back({&process, &peer, healthOf(process, peer, stall)});
  }
  std::ranges::stable_sort(rows, {}, [stall](const PeerRow& row) {
    return std::tuple(row.health, -longestWait(*row.process, *row.peer, stall),
                      -row.peer->latency.value_or(Percentiles{}).p99, orderOf(row.process->who),
                      orderOf(row.peer->who));
  });
  return rows;
}

Section peerSection(std::vector<PeerRow> rows) {
  const auto addRow = [](const PeerRow& row, TextTable& table) {
    constexpr std::array kWords{"LEFT", "FAILED", "waiting", "on TCP", "degraded", "recovered", "good"};
    const PeerSnapshot& peer = *row.peer;
    std::string remark;
    if (row.health == PeerHealth::kWaiting) {
      remark = text("{} for {}", shortTime(peer.waits.front().seconds), wordsOf(peer.waits.front().what));
    } else if (row.health != PeerHealth::kGood) {
      remark = peer.lastCause;
    }
    table.add(row.health <= PeerHealth::kFailed ? Tone::kAlarm
              : row.health == PeerHealth::kGood ? Tone::kPlain
                                                : Tone::kWarning,
              {briefly(row.process->who), briefly(peer.who), kWords[static_cast<size_t>(row.health)],
               bitRate(peer.traffic.sendRate), bitRate(peer.traffic.receiveRate),
               latencyAt(peer.latency, &Percentiles::p50), latencyAt(peer.latency, &Percentiles::p90),
               latencyAt(peer.latency, &Percentiles::p99), std::to_string(peer.failovers), remark});
  };
  // clang-format off
  return sectionOf("peers", std::move(rows), &PeerRow::health,
                   {{"FROM", kName}, {"PEER", kName}, {"HEALTH", kName}, {"SEND", kNumber}, {"RECV", kNumber, 2},
                    {"P50", kNumber, 4}, {"P90", kNumber, 5}, {"P99", kNumber, 1}, {"FAILOVERS", kNumber, 3},
                    {"", kRemark}},
                   addRow);
  // clang-format on
}

Section routeSection(const std::vector<PeerRow>& peers) {
  using RouteRow = std::pair<PeerRow, const RouteSnapshot*>;
  std::vector<RouteRow> rows;
  for (const PeerRow& row : peers) {
    for (const RouteSnapshot& route : row.peer->routes) rows.emplace_back(row, &route);
  }
  const auto keyOf = [](const RouteRow& row) {
    return std::tuple(!isDown(*row.second), !isFallback(*row.second), row.second->state == RouteStatus::kStandby);
  };
  const auto addRow = [](const RouteRow& row, TextTable& table) {
    const RouteSnapshot& route = *row.second;
    table.add(isDown(route)       ? Tone::kAlarm
              : isFallback(route) ? Tone::kWarning
                                  : Tone::kPlain,
              {briefly(row.first.process->who), briefly(row.first.peer->who), route.rail, route.remote,
               isDown(route) ? "DOWN" : wordFor(route.state), text("{:.0f}%", 100 * route.weight),
               bitRate(route.traffic.sendRate), bitRate(route.traffic.receiveRate), bitRate(route.capacity),
               std::to_string(route.failovers)});
  };
  // clang-format off
  return sectionOf("routes", std::move(rows), keyOf,
                   {{"FROM", kName}, {"PEER", kName}, {"ROUTE", kName}, {"TO", kName, 1}, {"STATE", kName},
                    {"WEIGHT", kNumber}, {"SEND", kNumber}, {"RECV", kNumber, 4}, {"CAPACITY", kNumber, 3},
                    {"FAILOVERS", kNumber, 2}},
                   addRow);
  // clang-format on
}

// One sentence for all peers that `concerns`, with the latest as its example.
void addPeerAlert(std::vector<Alert>& alerts, const Snapshot& snapshot, auto concerns, auto sentence) {
  std::vector<std::pair<const ProcessSnapshot*, const PeerSnapshot*>> pairs;
  for (const ProcessSnapshot& process : snapshot.processes) {
    for (const PeerSnapshot& peer : process.peers) {
      if (process.state == ProcessState::kRunning && concerns(peer)) pairs.emplace_back(&process, &peer);
    }
  }
  if (pairs.empty()) return;
  const auto latest =
      std::ranges::min(pairs, {}, [](auto pair) { return pair.second->sinceFailover.value_or(HUGE_VAL); });
  std::string words = sentence(text("{} to {}", nameOf(latest.first->who), nameOf(latest.second->who)), *latest.second);
  if (pairs.size() > 1) words += text(" (and {} more)", pairs.size() - 1);
  alerts.push_back({Tone::kWarning, std::move(words)});
}

}  // namespace

std::vector<Section> sectionsOf(const Snapshot& snapshot, double stall) {
  const std::vector<PeerRow> peers = peersWorstFirst(snapshot, stall);
  return {processSection(snapshot, stall), railSection(snapshot), peerSection(peers), routeSection(peers)};
}

std::vector<Alert> alertsOf(const Snapshot& snapshot, const std::vector<RootCause>& roots) {
  std::vector<Alert> alerts;
  alerts.reserve(roots.size());
  for (const RootCause& root : roots) {
    alerts.push_back({root.kind < RootCause::Kind::kAbsent ? Tone::kAlarm : Tone::kWarning, describe(root)});
  }
  addPeerAlert(alerts, snapshot, failedOverLately, [](const std::string& pair, const PeerSnapshot& peer) {
    return text("FAILOVER {} ago, {}: {}", shortTime(*peer.sinceFailover), pair, peer.lastCause);
  });
  addPeerAlert(
      alerts, snapshot, [](const PeerSnapshot& peer) { return std::ranges::any_of(peer.routes, isFallback); },
      [](const std::string& pair, const PeerSnapshot&) { return text("ON TCP, for want of RDMA: {}", pair); });
  for (const ProcessSnapshot& process : snapshot.processes) {
    if (process.unlisted == 0) continue;
    alerts.push_back({Tone::kWarning, text("{} has {} more than its counters can list.", nameOf(process.who),
                                           counted(process.unlisted, "connection"))});
  }
  for (const std::string& note : snapshot.notes) alerts.push_back({Tone::kWarning, note});
  if (snapshot.processes.empty()) {
    alerts.push_back({Tone::kPlain,
                      "No process is using Braid. Run this on the job's host, as its user or root, and inside its "
                      "container if you are not root. BRAID_COUNTERS must not be off, and --pid takes the pids of "
                      "ranks, not of their launchers."});
  }
  return alerts;
}

}  // namespace braid::top
