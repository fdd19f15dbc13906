#include "cli/top/waits.h"

#include <map>
#include <numeric>
#include <span>

#include "cli/shared/text.h"

namespace braid::top {
namespace {

using Kind = RootCause::Kind;

// A process, or something else that can hold one up.
struct WaitNode {
  Kind kind;  // if waits end here
  std::vector<ProcessId> who;
  std::string cause;
  std::vector<size_t> waitsFor;
  std::vector<size_t> waiters;
  double seconds = 0;
};

Kind kindOf(ProcessState state) {
  constexpr std::array kKinds{Kind::kAbsent, Kind::kStuck, Kind::kStopped, Kind::kDead};
  return kKinds[static_cast<size_t>(state)];
}

class WaitGraph {
 public:
  WaitGraph(const Snapshot& snapshot, double stall) : stall_(stall) {
    for (const ProcessSnapshot& process : snapshot.processes) nodeOf(process.who, kindOf(process.state));
    // What a process that does not run was waiting for is no longer true.
    for (const ProcessSnapshot& process : snapshot.processes) {
      if (process.state != ProcessState::kRunning) continue;
      for (const PeerSnapshot& peer : process.peers) {
        if (!peer.left) continue;
        if (WaitNode& node = nodes_[nodeOf(peer.who)]; node.kind == Kind::kUnseen) node.kind = Kind::kDead;
      }
    }
    for (const ProcessSnapshot& process : snapshot.processes) {
      if (process.state != ProcessState::kRunning) continue;
      for (const PeerSnapshot& peer : process.peers) addWaits(process.who, peer);
    }
  }

  std::vector<RootCause> roots() const {
    std::vector<std::pair<Kind, std::vector<size_t>>> ends;
    std::vector<size_t> unseen;
    for (const size_t end : deadEnds()) {
      const WaitNode& node = nodes_[end];
      if (!node.waitsFor.empty()) {
        ends.emplace_back(Kind::kCycle, cycleThrough(end));
      } else if (node.kind == Kind::kUnseen) {
        unseen.push_back(end);
      } else if (node.kind != Kind::kAbsent || !node.waiters.empty()) {
        ends.emplace_back(node.kind, std::vector{end});
      }
    }
    std::ranges::stable_sort(unseen, std::greater(), [&](size_t node) { return nodes_[node].seconds; });
    if (!unseen.empty()) ends.emplace_back(Kind::kUnseen, std::move(unseen));
    std::ranges::stable_sort(ends, {}, [&](auto& end) { return std::pair(end.first, -nodes_[end.second[0]].seconds); });
    ends.resize(std::min(ends.size(), kMostRoots));

    std::vector<RootCause> roots;
    roots.reserve(ends.size());
    for (const auto& [kind, members] : ends) roots.push_back(rootOf(kind, members));
    return roots;
  }

 private:
  size_t add(WaitNode node) {
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  size_t nodeOf(const ProcessId& who, Kind kind = Kind::kUnseen) {
    const auto [entry, isNew] = processes_.try_emplace(who.id, nodes_.size());
    return isNew ? add({kind, {who}}) : entry->second;
  }

  void join(size_t waiter, size_t awaited, double seconds) {
    nodes_[waiter].waitsFor.push_back(awaited);
    nodes_[awaited].waiters.push_back(waiter);
    nodes_[awaited].seconds = std::max(nodes_[awaited].seconds, seconds);
  }

  void addWaits(const ProcessId& who, const PeerSnapshot& peer) {
    const bool failed = peer.failedConnections != 0;
    if (!failed && std::ranges::none_of(peer.waits, [&](auto wait) { return wait.seconds >= stall_; })) return;
    const size_t self = nodeOf(who);
    const auto known = processes_.find(peer.who.id);
    const Kind other = known == processes_.end() ? Kind::kUnseen : nodes_[known->second].kind;
    const bool halted = other <= Kind::kStuck;

    std::optional<double> onPeer;
    std::optional<double> onLink;
    std::string cause = failed ? peer.lastCause : "";
    if (failed) (halted ? onPeer : onLink) = 0;
    for (const auto& [what, seconds] : peer.waits) {
      if (seconds < stall_) continue;
      if (what == Wait::kGpu) {
        const auto [entry, isNew] = gpus_.try_emplace(self, nodes_.size());
        join(self, isNew ? add({Kind::kGpu, {who}}) : entry->second, seconds);
        continue;
      }
      // Over TCP, a peer that is stopped sends no acknowledgements either.
      const bool inTransit = what == Wait::kCredit || what == Wait::kAcknowledgement;
      const bool link = !halted && (what == Wait::kRoute || (inTransit && other == Kind::kAbsent));
      std::optional<double>& longest = link ? onLink : onPeer;
      longest = std::max(longest.value_or(0), seconds);
      if (link && cause.empty()) cause = what == Wait::kRoute ? "no route works" : text("no {} comes", wordFor(what));
    }
    if (onLink) join(self, add({Kind::kLink, {who, peer.who}, cause}), *onLink);
    if (onPeer && (!onLink || other != Kind::kUnseen) && peer.who.id != who.id) join(self, nodeOf(peer.who), *onPeer);
  }

  // Appends the nodes that wait for those in `reached`, however indirectly, and are not yet `seen`.
  void spread(std::vector<size_t>& reached, std::vector<bool>& seen) const {
    for (size_t i = 0; i < reached.size(); ++i) {
      for (const size_t waiter : nodes_[reached[i]].waiters) {
        if (!seen[waiter]) reached.push_back(waiter);
        seen[waiter] = true;
      }
    }
  }

  // Each node that waits for nobody, and one of each group whose members wait only for each other. Searches against
  // the waits, from one node after another, must start in each such group. Any other start waits for a later one, so
  // the same searches in reverse order drop it.
  std::vector<size_t> deadEnds() const {
    const auto starts = [&](const std::vector<size_t>& order) {
      std::vector<bool> seen(nodes_.size());
      std::vector<size_t> found;
      for (const size_t node : order) {
        if (seen[node]) continue;
        seen[node] = true;
        found.push_back(node);
        std::vector<size_t> reached{node};
        spread(reached, seen);
      }
      std::ranges::reverse(found);
      return found;
    };
    std::vector<size_t> all(nodes_.size());
    std::iota(all.begin(), all.end(), 0);
    return starts(starts(all));
  }

  // A shortest one.
  std::vector<size_t> cycleThrough(size_t start) const {
    std::map<size_t, size_t> awaited;
    std::vector<size_t> reached{start};
    for (size_t i = 0; !awaited.contains(start); ++i) {
      for (const size_t waiter : nodes_[reached[i]].waiters) {
        if (awaited.try_emplace(waiter, reached[i]).second) reached.push_back(waiter);
      }
    }
    std::vector<size_t> cycle{start};
    while (awaited[cycle.back()] != start) cycle.push_back(awaited[cycle.back()]);
    return cycle;
  }

  RootCause rootOf(Kind kind, const std::vector<size_t>& members) const {
    RootCause root{.kind = kind, .cause = nodes_[members.front()].cause};
    std::vector<bool> seen(nodes_.size());
    std::vector<bool> direct(nodes_.size());
    for (const size_t member : members) {
      const WaitNode& node = nodes_[member];
      root.who.insert(root.who.end(), node.who.begin(), node.who.end());
      root.seconds = std::max(root.seconds, node.seconds);
      seen[member] = true;
      for (const size_t waiter : node.waiters) direct[waiter] = true;
    }
    std::vector<size_t> reached = members;
    spread(reached, seen);
    for (const size_t waiter : std::span(reached).subspan(members.size())) {
      root.waiting.push_back(nodes_[waiter].who.front());
      root.directly += direct[waiter];
    }
    return root;
  }

  double stall_;
  std::vector<WaitNode> nodes_;
  std::map<std::string, size_t> processes_;
  std::map<size_t, size_t> gpus_;  // by process
};

std::string someOf(std::span<const ProcessId> all, std::string_view separator = ", ", size_t most = 3) {
  std::string list;
  for (const ProcessId& who : all.first(std::min(all.size(), most))) appendItem(list, nameOf(who), separator);
  if (all.size() > most) appendItem(list, text("{} more", all.size() - most), separator);
  return list;
}

std::string headline(const RootCause& root) {
  const ProcessId& first = root.who.front();
  const std::string name = first.rank ? text("{} (pid {})", nameOf(first), first.pid) : nameOf(first);
  switch (root.kind) {
    case Kind::kDead:
      return text("{} is DEAD, or has left without closing its connections.", name);
    case Kind::kStopped:
      return text("{} is STOPPED, by a signal or a debugger.", name);
    case Kind::kStuck:
      return text("{} is STUCK: its threads do not run.", name);
    case Kind::kLink:
      return text("{} cannot reach {}: {}.", nameOf(first), nameOf(root.who.back()), root.cause);
    case Kind::kGpu:
      return text("{} waits for its GPU.", name);
    case Kind::kCycle:
      return text("A CYCLE of waits: {} -> {}. Do all ranks call the same collectives in the same order?",
                  someOf(root.who, " -> ", 6), nameOf(first));
    case Kind::kAbsent:
      return text("{} runs, and waits for no peer: it is busy elsewhere, or has not called the collective.", name);
    default:
      return text("Waits lead out of sight, to {}. Join the hosts' snapshots to follow them.", someOf(root.who));
  }
}

}  // namespace

std::vector<RootCause> findRoots(const Snapshot& snapshot, double stall) { return WaitGraph(snapshot, stall).roots(); }

std::string nameOf(const ProcessId& who) {
  return who.rank ? text("rank {} on {}", *who.rank, who.host) : text("pid {} on {}", who.pid, who.host);
}

std::string describe(const RootCause& root) {
  std::string words = headline(root);
  const std::span waiting(root.waiting);
  if (root.directly != 0) {
    const std::string time = root.seconds > 0 ? " for " + shortTime(root.seconds) : "";
    words += text(" Waiting{}: {}.", time, someOf(waiting.first(root.directly)));
  }
  if (waiting.size() > root.directly) words += text(" Behind that: {}.", someOf(waiting.subspan(root.directly)));
  return words;
}

}  // namespace braid::top
