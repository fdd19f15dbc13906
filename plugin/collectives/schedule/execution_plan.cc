#include "collectives/schedule/execution_plan.h"

#include <algorithm>
#include <variant>

#include "collectives/schedule/cells.h"

namespace braid::collective {
namespace {

// The round is in the upper half. The lower counts the round's waves of moves, and is all ones for its exchange.
using Moment = uint64_t;
constexpr Moment kExchange = UINT32_MAX;

constexpr Moment startOfRound(Moment moment) { return moment & ~kExchange; }

class Lowering {
 public:
  Lowering(const Schedule& schedule, const StepOrder& order)
      : schedule_(schedule),
        order_(order),
        cells_(schedule, !schedule.outOfPlace),
        readable_(cells_.size()),
        writable_(cells_.size()),
        moments_(schedule.steps.size()),
        events_(schedule.ranks) {
    for (int rank = 0; rank < schedule.ranks; ++rank) {
      ExecutionPlan& plan = plans_.emplace_back(ExecutionPlan{schedule, rank, !schedule.outOfPlace});
      plan.scratchChunks = schedule.scratchChunks[rank];
    }
  }

  std::vector<ExecutionPlan> run() && {
    for (const StepId id : order_.sequence) place(id);
    uint64_t most = 0;
    for (const ExecutionPlan& plan : plans_) most = std::max(most, plan.scratchChunks);
    for (ExecutionPlan& plan : plans_) {
      collect(plan);
      plan.mostScratchChunks = most;
    }
    return std::move(plans_);
  }

 private:
  struct Event {
    Moment moment;
    uint32_t position;  // of the step, or of its send: both ends sort a message alike
    std::variant<LocalMove, PeerTransfer> work;
  };

  static Moment latest(const std::vector<Moment>& moments, Cells::Range range) {
    Moment moment = 0;
    for (size_t cell = range.first; cell < range.end(); ++cell) moment = std::max(moment, moments[cell]);
    return moment;
  }

  void occupy(const Cells::Accesses& accesses, Moment moment) {
    for (size_t cell = accesses.read.first; cell < accesses.read.end(); ++cell) {
      writable_[cell] = std::max(writable_[cell], moment + 1);
    }
    for (size_t cell = accesses.written.first; cell < accesses.written.end(); ++cell) {
      readable_[cell] = writable_[cell] = moment + 1;
    }
  }

  // The chunks alone keep the result right, since the schedule has no race. The dependencies set its pace.
  void place(StepId id) {
    const Step& step = schedule_.steps[id];
    const Cells::Accesses accesses = cells_.of(step);
    const Moment free = std::max(latest(readable_, accesses.read), latest(writable_, accesses.written));
    Moment due = 0;
    for (const StepId earlier : step.after) due = std::max(due, startOfRound(moments_[earlier]));

    const ChunkAddress from = cells_.resolve(step.rank, step.from);
    const ChunkAddress to = cells_.resolve(step.rank, step.to);
    if (accesses.written.count > 0 && to.buffer == BufferKind::kInput) plans_[step.rank].writesInput = true;

    Moment moment = std::max(due, free);
    if (step.action == StepAction::kSend) {
      moment |= kExchange;
      events_[step.rank].push_back({moment, order_.position[id], PeerTransfer{true, step.peer, from, step.count}});
    } else if (step.action == StepAction::kReceive) {
      moment = land(id, to, free);
    } else if (accesses.written.count > 0) {
      const LocalMove move{step.action == StepAction::kSum, from, to, step.count};
      events_[step.rank].push_back({moment, order_.position[id], move});
    }
    occupy(accesses, moment);
    moments_[id] = step.action == StepAction::kReceive ? std::max(due, moment + 1) : moment;
  }

  // A message whose chunks are still in use waits in the scratch. Returns when it reaches them.
  Moment land(StepId id, ChunkAddress to, Moment free) {
    const Step& step = schedule_.steps[id];
    const StepId send = order_.partner[id];
    const Moment arrival = moments_[send];
    std::vector<Event>& events = events_[step.rank];
    if (free <= arrival) {
      events.push_back({arrival, order_.position[send], PeerTransfer{false, step.peer, to, step.count}});
      return arrival;
    }
    uint64_t& scratchChunks = plans_[step.rank].scratchChunks;
    const ChunkAddress waiting{BufferKind::kScratch, scratchChunks};
    scratchChunks += step.count;
    events.push_back({arrival, order_.position[send], PeerTransfer{false, step.peer, waiting, step.count}});
    events.push_back({free, order_.position[id], LocalMove{false, waiting, to, step.count}});
    return free;
  }

  void collect(ExecutionPlan& plan) {
    std::vector<Event> events = std::move(events_[plan.rank]);
    std::ranges::sort(events, {}, [](const Event& event) { return std::pair(event.moment, event.position); });
    for (size_t i = 0; i < events.size(); ++i) {
      const Event& event = events[i];
      if (i == 0 || event.moment != events[i - 1].moment) {
        plan.stages.push_back({static_cast<uint32_t>(event.moment >> 32)});
      }
      if (const LocalMove* move = std::get_if<LocalMove>(&event.work)) plan.stages.back().moves.push_back(*move);
      if (const auto* transfer = std::get_if<PeerTransfer>(&event.work))
        plan.stages.back().transfers.push_back(*transfer);
    }
  }

  const Schedule& schedule_;
  const StepOrder& order_;
  Cells cells_;
  std::vector<Moment> readable_;  // by cell: from when
  std::vector<Moment> writable_;
  std::vector<Moment> moments_;             // by step: those that depend on it are in this one's round, or later
  std::vector<std::vector<Event>> events_;  // by rank
  std::vector<ExecutionPlan> plans_;
};

}  // namespace

std::vector<ExecutionPlan> lower(const Schedule& schedule, const StepOrder& order) {
  return Lowering(schedule, order).run();
}

void appendSteps(Schedule& schedule, const ExecutionPlan& plan) {
  schedule.scratchChunks[plan.rank] = plan.scratchChunks;
  const size_t first = schedule.steps.size();
  std::vector<StepId> last;
  const auto add = [&](Step step) {
    step.rank = plan.rank;
    step.after = last;
    step.label.number = schedule.steps.size() - first;
    return schedule.add(std::move(step));
  };
  for (const Stage& stage : plan.stages) {
    // One step waits for the whole exchange, so that each of the next need not.
    if (last.size() > 1 && stage.moves.empty()) last = {add({})};
    for (const LocalMove& move : stage.moves) {
      last = {add({.action = move.sums ? StepAction::kSum : StepAction::kCopy,
                   .from = move.from,
                   .to = move.to,
                   .count = move.count})};
    }
    std::vector<StepId> exchange;
    for (const PeerTransfer& transfer : stage.transfers) {
      Step step{.action = transfer.sends ? StepAction::kSend : StepAction::kReceive, .peer = transfer.peer};
      (transfer.sends ? step.from : step.to) = transfer.place;
      step.count = transfer.count;
      exchange.push_back(add(step));
    }
    if (!exchange.empty()) last = std::move(exchange);
  }
}

}  // namespace braid::collective
