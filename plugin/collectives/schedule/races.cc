// Two steps race if they may run in either order, and either share a chunk that one writes or share a connection.
#include <algorithm>
#include <span>
#include <utility>

#include "collectives/schedule/cells.h"
#include "collectives/schedule/checker.h"

namespace braid::collective {
namespace {

// Tells whether one step comes before another in every run, through dependencies and messages.
//
// A full closure would take the square of the steps. So the steps are cut into chains, in which each follows the last,
// and a search walks backwards only until it meets the chain that it wants.
class HappensBefore {
 public:
  static constexpr uint64_t kMostVisits = 500'000'000;

  HappensBefore(const Schedule& schedule, const StepOrder& order);

  // Ask in the order's sequence, and for one step in this order. A receive begins when its dependencies are met, and
  // touches its chunks only once its message has been sent.
  bool beginsAfter(StepId step, StepId earlier) { return search(step, {&earlier, 1}, false) == kNoStep; }
  // One of `earlier` that need not come before `step` touches its chunks, or kNoStep.
  StepId findUnordered(StepId step, std::span<const StepId> earlier) { return search(step, earlier, true); }

 private:
  // The steps of a chain up to `position` come before all further steps of the chain `follower`.
  struct Proof {
    StepId follower = kNoStep;
    uint32_t position = 0;
  };

  StepId search(StepId step, std::span<const StepId> earlier, bool throughOwnMessage);
  void visit(StepId id);

  const std::vector<Step>& steps_;
  const StepOrder& order_;
  std::vector<StepId> chain_;  // by step: its chain's first step
  std::vector<Proof> proofs_;  // by chain: what the last search to reach it found
  uint64_t visits_ = 0;

  // The search under way.
  uint32_t search_ = 0;
  StepId origin_ = kNoStep;
  std::vector<uint32_t> visitedIn_;  // by step
  std::vector<StepId> wanted_;       // by chain: the last of its steps that is still to be reached
  std::vector<StepId> frontier_;
  uint32_t floor_ = 0;  // no position below it can help
  size_t missing_ = 0;
};

HappensBefore::HappensBefore(const Schedule& schedule, const StepOrder& order)
    : steps_(schedule.steps),
      order_(order),
      chain_(steps_.size()),
      proofs_(steps_.size()),
      visitedIn_(steps_.size()),
      wanted_(steps_.size(), kNoStep) {
  std::vector<bool> continued(steps_.size());
  for (const StepId id : order.sequence) {
    const std::vector<StepId>& after = steps_[id].after;
    const bool continues = !after.empty() && !continued[after.front()];
    chain_[id] = continues ? chain_[after.front()] : id;
    if (continues) continued[after.front()] = true;
  }
}

StepId HappensBefore::search(StepId step, std::span<const StepId> earlier, bool throughOwnMessage) {
  ++search_;
  origin_ = step;
  floor_ = order_.position[step];
  for (const StepId id : earlier) {
    const Proof& proof = proofs_[chain_[id]];
    if (chain_[id] == chain_[step] || (proof.follower == chain_[step] && proof.position >= order_.position[id]))
      continue;
    StepId& wanted = wanted_[chain_[id]];
    if (wanted == kNoStep) ++missing_;
    if (wanted == kNoStep || order_.position[id] > order_.position[wanted]) wanted = id;
    floor_ = std::min(floor_, order_.position[id]);
  }

  frontier_.assign(1, step);
  for (size_t next = 0; missing_ > 0 && next < frontier_.size(); ++next) {
    const StepId id = frontier_[next];
    for (const StepId before : steps_[id].after) visit(before);
    if (steps_[id].action == StepAction::kReceive && (id != step || throughOwnMessage)) visit(order_.partner[id]);
  }

  StepId unordered = kNoStep;
  for (const StepId id : earlier) {
    if (wanted_[chain_[id]] != kNoStep) unordered = std::exchange(wanted_[chain_[id]], kNoStep);
  }
  missing_ = 0;
  return unordered;
}

void HappensBefore::visit(StepId id) {
  if (++visits_ > kMostVisits) {
    throw Error(Fault::kUsage,
                "proving that the schedule has no race takes over {} moves, which is Braid's limit; make its steps "
                "depend directly on those that they share chunks with",
                kMostVisits);
  }
  if (order_.position[id] < floor_ || visitedIn_[id] == search_) return;
  visitedIn_[id] = search_;
  frontier_.push_back(id);
  StepId& wanted = wanted_[chain_[id]];
  if (wanted != kNoStep && order_.position[wanted] <= order_.position[id]) {
    wanted = kNoStep;
    --missing_;
    proofs_[chain_[id]] = {chain_[origin_], order_.position[id]};
  }
}

// Who last wrote each cell, and who has read it since.
class AccessHistory {
 public:
  explicit AccessHistory(size_t cells) : writers_(cells, kNoStep), lastReads_(cells, kNoRead) {}

  // Adds to `conflicts` the steps that must come before this one.
  void record(StepId id, const Cells::Accesses& accesses, std::vector<StepId>& conflicts) {
    const auto note = [&](StepId conflict) {
      if (conflict != kNoStep && (conflicts.empty() || conflicts.back() != conflict)) conflicts.push_back(conflict);
    };
    for (size_t cell = accesses.read.first; cell < accesses.read.end(); ++cell) {
      note(writers_[cell]);
      reads_.push_back({id, lastReads_[cell]});
      lastReads_[cell] = reads_.size() - 1;
    }
    for (size_t cell = accesses.written.first; cell < accesses.written.end(); ++cell) {
      note(writers_[cell]);
      for (uint32_t read = lastReads_[cell]; read != kNoRead; read = reads_[read].before) note(reads_[read].step);
      writers_[cell] = id;
      lastReads_[cell] = kNoRead;
    }
  }

 private:
  static constexpr uint32_t kNoRead = UINT32_MAX;

  struct Read {
    StepId step;
    uint32_t before;
  };

  std::vector<StepId> writers_;
  std::vector<uint32_t> lastReads_;
  std::vector<Read> reads_;
};

}  // namespace

void checkRaces(const Schedule& schedule, const StepOrder& order, bool inPlace) {
  const Cells cells(schedule, inPlace);
  AccessHistory history(cells.size());
  HappensBefore happensBefore(schedule, order);
  std::vector<StepId> conflicts;
  for (const StepId id : order.sequence) {
    const Step& step = schedule.steps[id];
    const Cells::Accesses accesses = cells.of(step);
    if (accesses.read.first < accesses.written.end() && accesses.written.first < accesses.read.end()) {
      throw Error(Fault::kUsage, "{} writes chunks that it reads; go through the scratch", schedule.describe(id));
    }

    const auto race = [&](StepId conflict, std::string_view shared) {
      return Error(Fault::kUsage, "race: {} and {} share {}, and may run in either order; make one depend on the other",
                   schedule.describe(id), schedule.describe(conflict), shared);
    };
    const StepId previous = order.previous[id];
    if (previous != kNoStep && !happensBefore.beginsAfter(id, previous)) throw race(previous, "a peer and a channel");
    conflicts.clear();
    history.record(id, accesses, conflicts);
    const StepId conflict = happensBefore.findUnordered(id, conflicts);
    if (conflict != kNoStep) throw race(conflict, "a chunk that one of them writes");
  }
}

}  // namespace braid::collective
