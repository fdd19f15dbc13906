#include "cli/bench/schedule.h"

#include <algorithm>
#include <cstring>

#include "cli/bench/plan.h"
#include "cli/plan/source.h"
#include "collectives/schedule/registry.h"

namespace braid::bench {
namespace {

using namespace collective;

using Element = uint32_t;  // whose sums are exact in any order
constexpr Type kType = Type::kUint32;

void add(const MemoryPiece& piece) {
  for (size_t at = 0; at < piece.bytes; at += sizeof(Element)) {
    Element total = 0;
    Element term = 0;
    std::memcpy(&total, piece.to + at, sizeof total);
    std::memcpy(&term, piece.from + at, sizeof term);
    total += term;
    std::memcpy(piece.to + at, &total, sizeof total);
  }
}

void fill(std::span<std::byte> bytes, const DataPattern& pattern) {
  std::vector<uint64_t> words((bytes.size() + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  pattern.fill(words);
  std::ranges::copy(std::as_bytes(std::span(words)).first(bytes.size()), bytes.begin());
}

class ProxyBackend final : public ExecutionBackend {
 public:
  ProxyBackend(const BenchOptions& options, std::byte* memory, ProxyExchanger& proxy, const BufferLayout& layout,
               const OnArrival& onArrival)
      : options_(options), memory_(memory), proxy_(proxy), layout_(layout), onArrival_(onArrival) {}

  std::byte* scratch(size_t /*bytes*/) override { return memory_; }
  void copy(std::span<const MemoryPiece> pieces) override {
    for (const MemoryPiece& piece : pieces) std::memcpy(piece.to, piece.from, piece.bytes);
  }
  void sum(std::span<const MemoryPiece> pieces, Type /*type*/) override { std::ranges::for_each(pieces, add); }

  void exchange(std::span<const collective::P2pMessage> messages) override {
    std::vector<PeerStream> sends;
    std::vector<PeerStream> receives;
    for (const collective::P2pMessage& message : messages) {
      (message.sends ? sends : receives)
          .push_back({message.peer, static_cast<size_t>(message.data - memory_), message.bytes});
    }
    proxy_.exchange(planGroup(options_, proxy_.channels(), sends, receives), layout_, onArrival_);
  }

 private:
  const BenchOptions& options_;
  std::byte* memory_;
  ProxyExchanger& proxy_;
  BufferLayout layout_;
  const OnArrival& onArrival_;
};

}  // namespace

LoadedSchedule::LoadedSchedule(const std::string& source, int ranks) {
  const plan::CheckedSchedule checked = plan::CheckedSchedule::from({source, ranks});
  if (checked.schedule.ranks < 2) throw Error(Fault::kUsage, "{} has one rank; give a schedule with more", source);
  name = plainNameOf(checked.schedule);
  digest = checked.schedule.digest();
  rankPlans = lower(checked.schedule, checked.order);
}

double LoadedSchedule::busShare() const {
  if (isTraffic()) return 1;
  const double passes = geometry().collective == collective::Collective::kAllReduce ? 2 : 1;
  return passes * (geometry().ranks - 1) / geometry().ranks;
}

std::vector<size_t> LoadedSchedule::sweep(const BenchOptions& options) const {
  constexpr size_t kLeastBytes = 16;
  if (isTraffic()) {
    size_t bytes = 0;
    for (const collective::ExecutionPlan& rankPlan : rankPlans) {
      for (const collective::Stage& stage : rankPlan.stages) {
        for (const collective::PeerTransfer& transfer : stage.transfers) bytes += transfer.sends ? transfer.count : 0;
      }
    }
    return {std::max<size_t>(bytes / rankPlans.size() / rankPlans.size(), 1)};
  }
  std::vector<size_t> sizes = bench::sweep(options, geometry().ranks);
  for (size_t& size : sizes) size = std::max(size, kLeastBytes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

ScheduleRun::ScheduleRun(const BenchOptions& options, const ExecutionPlan& rankPlan, size_t peerBytes)
    : options_(options), rankPlan_(rankPlan), peerBytes_(peerBytes) {
  if (rankPlan.collective != Collective::kTraffic) {
    blockBytes_ = peerBytes * rankPlan.ranks / rankPlan.outputBlocks();
    inputBytes_ = rankPlan.inputBlocks() * blockBytes_;
    outputBytes_ = rankPlan.outputBlocks() * blockBytes_;
    scratchBytes_ = scratchBytesFor(rankPlan, blockBytes_ / sizeof(Element), kType);
    return;
  }
  for (const Stage& stage : rankPlan.stages) {
    for (const PeerTransfer& transfer : stage.transfers) {
      size_t& bytes = transfer.sends ? inputBytes_ : outputBytes_;
      bytes = std::max(bytes, transfer.place.chunk + transfer.count);
    }
  }
}

std::span<std::byte> ScheduleRun::inputOf(std::span<std::byte> memory, int slot) const {
  return memory.subspan(bytesFor(slot), inputBytes_);
}

std::span<std::byte> ScheduleRun::outputOf(std::span<std::byte> memory, int slot) const {
  return memory.subspan(bytesFor(slot) + inputBytes_, outputBytes_);
}

void ScheduleRun::prepare(std::span<std::byte> memory, int slot, uint64_t iteration) const {
  const std::span<std::byte> input = inputOf(memory, slot);
  const size_t each = inputBytes_ / rankPlan_.inputBlocks();
  for (uint64_t block = 0; block < rankPlan_.inputBlocks(); ++block) {
    fill(input.subspan(block * each, each), DataPattern(rankPlan_.rank, block, iteration));
  }
  std::ranges::transform(expected(iteration), outputOf(memory, slot).begin(), std::bit_not());
}

std::vector<std::byte> ScheduleRun::expected(uint64_t iteration) const {
  std::vector<std::byte> output(outputBytes_);
  if (rankPlan_.collective == Collective::kTraffic) {
    for (const Stage& stage : rankPlan_.stages) {
      for (const auto& [sends, peer, place, count] : stage.transfers) {
        if (!sends) fill(std::span(output).subspan(place.chunk, count), DataPattern(peer, 0, iteration));
      }
    }
    return output;
  }
  std::vector<std::byte> block(blockBytes_);
  for (int source = 0; source < rankPlan_.ranks; ++source) {
    fill(block, DataPattern(source, rankPlan_.collective == Collective::kAllToAll ? rankPlan_.rank : 0, iteration));
    add({output.data() + source % rankPlan_.outputBlocks() * blockBytes_, block.data(), blockBytes_});
  }
  return output;
}

void ScheduleRun::run(std::span<std::byte> memory, int slot, ProxyExchanger& proxy, const OnArrival& onArrival) const {
  ProxyBackend backend(options_, memory.data(), proxy, {rankPlan_.rank, 0, peerBytes_, false}, onArrival);
  const Operands operands{inputOf(memory, slot).data(), outputOf(memory, slot).data(), blockBytes_ / sizeof(Element),
                          kType};
  if (rankPlan_.collective == Collective::kTraffic) return replay(rankPlan_, operands.input, operands.output, backend);
  collective::run(rankPlan_, operands, backend);
}

DataPattern::Mismatch ScheduleRun::check(std::span<std::byte> memory, int slot, uint64_t iteration) const {
  const std::vector<std::byte> wanted = expected(iteration);
  const std::span<const std::byte> output = outputOf(memory, slot);
  DataPattern::Mismatch mismatch;
  for (size_t at = 0; at < output.size(); ++at) {
    if (output[at] != wanted[at] && mismatch.bytes++ == 0) mismatch.firstOffset = at;
  }
  return mismatch;
}

}  // namespace braid::bench
