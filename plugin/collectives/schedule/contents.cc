// Follows what each chunk holds, exactly: a chunk of some rank's input, or the sum of one chunk over a set of ranks.
#include <bit>

#include "collectives/schedule/cells.h"
#include "collectives/schedule/checker.h"

namespace braid::collective {
namespace {

constexpr uint64_t kMostSumBytes = 512 << 20;

// Junk is a fault only if it reaches the output.
struct Value {
  enum Kind : uint32_t {
    kUnwritten,
    kChunk,    // `index` counts through the inputs of all ranks
    kSum,      // `index` is that of a set of ranks
    kStray,    // the step `index` read a chunk that was unwritten
    kMisadded  // the step `index` added what does not belong together
  };

  bool operator==(const Value&) const = default;

  Kind kind : 3 = kUnwritten;
  uint32_t index : 29 = 0;
};

class Sums {
 public:
  explicit Sums(const Geometry& geometry) : geometry_(geometry), words_((geometry.ranks + 63) / 64) {}

  Value add(Value a, Value b, StepId step) {
    for (const Value value : {a, b}) {
      if (value.kind == Value::kUnwritten) return {Value::kStray, step};
      if (value.kind >= Value::kStray) return value;
    }
    if (geometry_.collective != Collective::kAllReduce || chunkOf(a) != chunkOf(b)) return {Value::kMisadded, step};
    if (bits_.size() * sizeof(uint64_t) > kMostSumBytes) throw pastLimit(chunks_.size(), "chunks in its sums");
    bool twice = false;
    for (size_t i = 0; i < words_; ++i) {
      twice |= (word(a, i) & word(b, i)) != 0;
      bits_.push_back(word(a, i) | word(b, i));
    }
    chunks_.push_back(chunkOf(a));
    return twice ? Value{Value::kMisadded, step} : Value{Value::kSum, static_cast<uint32_t>(chunks_.size() - 1)};
  }

  uint32_t chunkOf(Value value) const {
    return value.kind == Value::kSum ? chunks_[value.index] : value.index % geometry_.inputChunks();
  }

  std::optional<int> firstMissingRank(Value value) const {
    for (size_t i = 0; i < words_; ++i) {
      const int rank = 64 * i + std::countr_one(word(value, i));
      if (word(value, i) != UINT64_MAX && rank < geometry_.ranks) return rank;
    }
    return std::nullopt;
  }

 private:
  uint64_t word(Value value, size_t i) const {
    if (value.kind == Value::kSum) return bits_[value.index * words_ + i];
    const uint64_t rank = value.index / geometry_.inputChunks();
    return rank / 64 == i ? uint64_t{1} << rank % 64 : 0;
  }

  Geometry geometry_;
  size_t words_;
  std::vector<uint32_t> chunks_;
  std::vector<uint64_t> bits_;
};

class SymbolicRun {
 public:
  SymbolicRun(const Schedule& schedule, const StepOrder& order, bool inPlace)
      : schedule_(schedule),
        order_(order),
        cells_(schedule, inPlace),
        sums_(schedule),
        values_(cells_.size()),
        writers_(cells_.size(), kNoStep),
        messageAt_(schedule.steps.size()) {
    for (int rank = 0; rank < schedule.ranks; ++rank) {
      for (uint64_t chunk = 0; chunk < schedule.inputChunks(); ++chunk) {
        values_[cells_.at(rank, {BufferKind::kInput, chunk})] = inputOf(rank, chunk);
      }
    }
  }

  void perform(StepId id) {
    const StepAction action = schedule_.steps[id].action;
    const auto [read, written] = cells_.of(schedule_.steps[id]);
    const auto take = [&](size_t cell) {
      return values_[cell].kind == Value::kUnwritten ? Value{Value::kStray, id} : values_[cell];
    };
    if (action == StepAction::kSend) {
      messageAt_[id] = messages_.size();
      for (size_t cell = read.first; cell < read.end(); ++cell) messages_.push_back(take(cell));
    }
    for (size_t i = 0; i < written.count; ++i) {
      const Value value =
          action == StepAction::kReceive ? messages_[messageAt_[order_.partner[id]] + i] : take(read.first + i);
      Value& target = values_[written.first + i];
      target = action == StepAction::kSum ? sums_.add(target, value, id) : value;
      writers_[written.first + i] = id;
    }
  }

  void judge(int rank, uint64_t chunk) const {
    const size_t cell = cells_.at(rank, {BufferKind::kOutput, chunk});
    const Value value = values_[cell];
    if (value.kind >= Value::kStray) {
      throw Error(Fault::kUsage, "{} {}, which spoils output {} of rank {}", schedule_.describe(value.index),
                  value.kind == Value::kStray ? "reads a chunk that nothing has written"
                                              : "adds a chunk twice, or chunks that do not belong together",
                  chunk, rank);
    }
    if (value.kind != Value::kUnwritten && isRight(value, rank, chunk)) return;

    const StepId writer = writers_[cell];
    if (writer == kNoStep) {
      throw Error(Fault::kUsage, "rank {} has no step that writes output {}, which needs {}", rank, chunk,
                  describeNeed(rank, chunk));
    }
    const bool received = schedule_.steps[writer].action == StepAction::kReceive;
    throw Error(Fault::kUsage, "{}{} leaves {} in output {}, which needs {}", schedule_.describe(writer),
                received ? text(", fed by {},", schedule_.describe(order_.partner[writer])) : "", describe(value),
                chunk, describeNeed(rank, chunk));
  }

 private:
  Value inputOf(uint64_t rank, uint64_t chunk) const {
    return {Value::kChunk, static_cast<uint32_t>(rank * schedule_.inputChunks() + chunk)};
  }

  // Unless the collective sums.
  Value needOf(int rank, uint64_t chunk) const {
    const uint64_t each = schedule_.chunksPerBlock;
    return inputOf(chunk / each, (schedule_.collective == Collective::kAllToAll ? rank * each : 0) + chunk % each);
  }

  bool isRight(Value value, int rank, uint64_t chunk) const {
    if (schedule_.collective != Collective::kAllReduce) return value == needOf(rank, chunk);
    return sums_.chunkOf(value) == chunk && !sums_.firstMissingRank(value);
  }

  std::string describeNeed(int rank, uint64_t chunk) const {
    if (schedule_.collective != Collective::kAllReduce) return describe(needOf(rank, chunk));
    return text("the sum of input {} of all ranks", chunk);
  }

  std::string describe(Value value) const {
    const uint32_t chunk = sums_.chunkOf(value);
    if (value.kind == Value::kChunk) return text("input {} of rank {}", chunk, value.index / schedule_.inputChunks());
    const std::optional<int> missing = sums_.firstMissingRank(value);
    return missing ? text("a sum of input {} that lacks rank {}", chunk, *missing) : text("the sum of input {}", chunk);
  }

  const Schedule& schedule_;
  const StepOrder& order_;
  Cells cells_;
  Sums sums_;
  std::vector<Value> values_;
  std::vector<StepId> writers_;
  std::vector<Value> messages_;
  std::vector<uint32_t> messageAt_;  // by send
};

}  // namespace

void checkContents(const Schedule& schedule, const StepOrder& order, bool inPlace) {
  SymbolicRun trial(schedule, order, inPlace);
  for (const StepId id : order.sequence) trial.perform(id);
  for (int rank = 0; rank < schedule.ranks; ++rank) {
    for (uint64_t chunk = 0; chunk < schedule.outputChunks(); ++chunk) trial.judge(rank, chunk);
  }
}

}  // namespace braid::collective
