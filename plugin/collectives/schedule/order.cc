#include "collectives/schedule/checker.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <tuple>

namespace braid::collective {
namespace {

// Runs the schedule with no data.
class DryRun {
 public:
  explicit DryRun(const Schedule& schedule)
      : schedule_(schedule), steps_(schedule.steps), connectionOf_(steps_.size()), unmet_(steps_.size()) {
    order_.position.assign(steps_.size(), kNoStep);
    order_.partner = order_.previous = order_.position;
    findConnections();
    findFollowers();
  }

  StepOrder run() && {
    for (StepId id = 0; id < steps_.size(); ++id) {
      if (steps_[id].after.empty()) begin(id);
    }
    for (size_t next = 0; next < order_.sequence.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
      const StepId id = order_.sequence[next];
      for (uint32_t i = firstFollower_[id]; i < firstFollower_[id + 1]; ++i) {
        if (--unmet_[followers_[i]] == 0) begin(followers_[i]);
      }
    }
    if (order_.sequence.size() < steps_.size()) throw deadlock();
    return std::move(order_);
  }

 private:
  struct End {
    auto connection() const { return std::tuple(source, destination, channel); }
    auto operator<=>(const End&) const = default;  // NOLINT(modernize-use-nullptr)

    int source;
    int destination;
    int channel;
    bool receives;
    StepId step;
  };

  // Its sends, and then as many receives, lie in `ends_` as the file has them and in `begun_` as they ran.
  struct Connection {
    uint32_t first;
    uint32_t messages;
    uint32_t sent = 0;
    uint32_t awaited = 0;
  };

  void findConnections() {
    for (StepId id = 0; id < steps_.size(); ++id) {
      const Step& step = steps_[id];
      if (step.action == StepAction::kSend) ends_.push_back({step.rank, step.peer, step.channel, false, id});
      if (step.action == StepAction::kReceive) ends_.push_back({step.peer, step.rank, step.channel, true, id});
    }
    std::ranges::sort(ends_);
    begun_.resize(ends_.size());
    for (uint32_t first = 0, end = 0; first < ends_.size(); first = end) {
      uint32_t sends = 0;
      for (; end < ends_.size() && ends_[end].connection() == ends_[first].connection(); ++end) {
        sends += ends_[end].receives ? 0 : 1;
        connectionOf_[ends_[end].step] = connections_.size();
      }
      if (const uint32_t receives = end - first - sends; sends != receives) {
        const End& odd = ends_[sends > receives ? first + sends - 1 : end - 1];
        throw Error(Fault::kUsage, "{} has no other end: on channel {}, rank {} sends {} and rank {} receives {}",
                    schedule_.describe(odd.step), odd.channel, odd.source, sends, odd.destination, receives);
      }
      connections_.push_back({first, sends});
    }
  }

  void findFollowers() {
    firstFollower_.assign(steps_.size() + 1, 0);
    for (const Step& step : steps_) {
      for (const StepId earlier : step.after) ++firstFollower_[earlier];
    }
    std::partial_sum(firstFollower_.begin(), firstFollower_.end(), firstFollower_.begin());
    followers_.resize(firstFollower_.back());
    for (StepId id = steps_.size(); id-- > 0;) {
      unmet_[id] = steps_[id].after.size();
      for (const StepId earlier : steps_[id].after) followers_[--firstFollower_[earlier]] = id;
    }
  }

  void begin(StepId id) {
    const Step& step = steps_[id];
    if (step.action != StepAction::kReceive) finish(id);
    if (!step.communicates()) return;

    Connection& connection = connections_[connectionOf_[id]];
    const std::span sends(&begun_[connection.first], connection.messages);
    const std::span receives(&begun_[connection.first + connection.messages], connection.messages);
    const std::span own = step.action == StepAction::kSend ? sends : receives;
    const uint32_t message = step.action == StepAction::kSend ? connection.sent++ : connection.awaited++;
    own[message] = id;
    if (message > 0) order_.previous[id] = own[message - 1];
    if (message < std::min(connection.sent, connection.awaited)) deliver(sends[message], receives[message]);
  }

  void deliver(StepId send, StepId receive) {
    if (steps_[send].count != steps_[receive].count) {
      throw Error(Fault::kUsage, "{} meets {}, which has another size", schedule_.describe(receive),
                  schedule_.describe(send));
    }
    order_.partner[send] = receive;
    order_.partner[receive] = send;
    finish(receive);
  }

  void finish(StepId id) {
    order_.position[id] = order_.sequence.size();
    order_.sequence.push_back(id);
  }

  bool stuck(StepId id) const { return order_.position[id] == kNoStep; }

  StepId blockerOf(StepId id) const {
    for (const StepId earlier : steps_[id].after) {
      if (stuck(earlier)) return earlier;
    }
    uint32_t send = connections_[connectionOf_[id]].first;
    while (!stuck(ends_[send].step)) ++send;
    return ends_[send].step;
  }

  Error deadlock() const {
    constexpr int kMostShown = 6;
    StepId start = 0;
    while (!stuck(start)) ++start;
    for (std::vector<bool> seen(steps_.size()); !seen[start]; start = blockerOf(start)) seen[start] = true;

    std::string cycle;
    int length = 1;
    for (StepId id = blockerOf(start); id != start; id = blockerOf(id)) {
      if (length++ < kMostShown) cycle += text("{}, which waits for ", schedule_.describe(id));
    }
    if (length > kMostShown) cycle += text("{} more, the last of which waits for ", length - kMostShown);
    return {Fault::kUsage, "deadlock: {} waits for {}the first", schedule_.describe(start), cycle};
  }

  const Schedule& schedule_;
  const std::vector<Step>& steps_;
  std::vector<End> ends_;
  std::vector<StepId> begun_;
  std::vector<Connection> connections_;
  std::vector<uint32_t> connectionOf_;
  std::vector<uint32_t> unmet_;
  std::vector<uint32_t> firstFollower_;
  std::vector<StepId> followers_;
  StepOrder order_;
};

}  // namespace

StepOrder StepOrder::of(const Schedule& schedule) { return DryRun(schedule).run(); }

}  // namespace braid::collective
