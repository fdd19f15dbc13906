#include "collectives/schedule/routine.h"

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
  Lowering(const Schedule& schedule, const Order& order)
      : schedule_(schedule),
        order_(order),
        cells_(schedule, !schedule.outOfPlace),
        readable_(cells_.size()),
        writable_(cells_.size()),
        moments_(schedule.steps.size()),
        events_(schedule.ranks) {
    for (int rank = 0; rank < schedule.ranks; ++rank) {
      Routine& routine = routines_.emplace_back(Routine{schedule, rank, !schedule.outOfPlace});
      routine.scratchChunks = schedule.scratchChunks[rank];
    }
  }

  std::vector<Routine> run() && {
    for (const StepId id : order_.sequence) place(id);
    uint64_t most = 0;
    for (const Routine& routine : routines_) most = std::max(most, routine.scratchChunks);
    for (Routine& routine : routines_) {
      collect(routine);
      routine.mostScratchChunks = most;
    }
    return std::move(routines_);
  }

 private:
  struct Event {
    Moment moment;
    uint32_t position;  // of the step, or of its send: both ends sort a message alike
    std::variant<Move, Transfer> work;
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

    const Place from = cells_.resolve(step.rank, step.from);
    const Place to = cells_.resolve(step.rank, step.to);
    if (accesses.written.count > 0 && to.buffer == Buffer::kInput) routines_[step.rank].writesInput = true;

    Moment moment = std::max(due, free);
    if (step.action == Action::kSend) {
      moment |= kExchange;
      events_[step.rank].push_back({moment, order_.position[id], Transfer{true, step.peer, from, step.count}});
    } else if (step.action == Action::kReceive) {
      moment = land(id, to, free);
    } else if (accesses.written.count > 0) {
      const Move move{step.action == Action::kSum, from, to, step.count};
      events_[step.rank].push_back({moment, order_.position[id], move});
    }
    occupy(accesses, moment);
    moments_[id] = step.action == Action::kReceive ? std::max(due, moment + 1) : moment;
  }

  // A message whose chunks are still in use waits in the scratch. Returns when it reaches them.
  Moment land(StepId id, Place to, Moment free) {
    const Step& step = schedule_.steps[id];
    const StepId send = order_.partner[id];
    const Moment arrival = moments_[send];
    std::vector<Event>& events = events_[step.rank];
    if (free <= arrival) {
      events.push_back({arrival, order_.position[send], Transfer{false, step.peer, to, step.count}});
      return arrival;
    }
    uint64_t& scratchChunks = routines_[step.rank].scratchChunks;
    const Place waiting{Buffer::kScratch, scratchChunks};
    scratchChunks += step.count;
    events.push_back({arrival, order_.position[send], Transfer{false, step.peer, waiting, step.count}});
    events.push_back({free, order_.position[id], Move{false, waiting, to, step.count}});
    return free;
  }

  void collect(Routine& routine) {
    std::vector<Event> events = std::move(events_[routine.rank]);
    std::ranges::sort(events, {}, [](const Event& event) { return std::pair(event.moment, event.position); });
    for (size_t i = 0; i < events.size(); ++i) {
      const Event& event = events[i];
      if (i == 0 || event.moment != events[i - 1].moment) {
        routine.stages.push_back({static_cast<uint32_t>(event.moment >> 32)});
      }
      if (const Move* move = std::get_if<Move>(&event.work)) routine.stages.back().moves.push_back(*move);
      if (const auto* transfer = std::get_if<Transfer>(&event.work))
        routine.stages.back().transfers.push_back(*transfer);
    }
  }

  const Schedule& schedule_;
  const Order& order_;
  Cells cells_;
  std::vector<Moment> readable_;  // by cell: from when
  std::vector<Moment> writable_;
  std::vector<Moment> moments_;             // by step: those that depend on it are in this one's round, or later
  std::vector<std::vector<Event>> events_;  // by rank
  std::vector<Routine> routines_;
};

}  // namespace

std::vector<Routine> lower(const Schedule& schedule, const Order& order) { return Lowering(schedule, order).run(); }

void appendSteps(Schedule& schedule, const Routine& routine) {
  schedule.scratchChunks[routine.rank] = routine.scratchChunks;
  const size_t first = schedule.steps.size();
  std::vector<StepId> last;
  const auto add = [&](Step step) {
    step.rank = routine.rank;
    step.after = last;
    step.label.number = schedule.steps.size() - first;
    return schedule.add(std::move(step));
  };
  for (const Stage& stage : routine.stages) {
    // One step waits for the whole exchange, so that each of the next need not.
    if (last.size() > 1 && stage.moves.empty()) last = {add({})};
    for (const Move& move : stage.moves) {
      last = {add(
          {.action = move.sums ? Action::kSum : Action::kCopy, .from = move.from, .to = move.to, .count = move.count})};
    }
    std::vector<StepId> exchange;
    for (const Transfer& transfer : stage.transfers) {
      Step step{.action = transfer.sends ? Action::kSend : Action::kReceive, .peer = transfer.peer};
      (transfer.sends ? step.from : step.to) = transfer.place;
      step.count = transfer.count;
      exchange.push_back(add(step));
    }
    if (!exchange.empty()) last = std::move(exchange);
  }
}

}  // namespace braid::collective
