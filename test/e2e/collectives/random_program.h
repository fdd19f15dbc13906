// Random programs that are right on stock NCCL, and what they must leave in their buffers.
//
// Each step reads what the one before it wrote, and nothing but NCCL's own order of operations says that it must wait.
#pragma once

#include <algorithm>

#include "fabric/random.h"
#include "job_rank.h"

namespace braid::job {

struct ProgramBlock {
  int source;
  int target;
  size_t from;  // offsets
  size_t to;
  size_t bytes;
};

struct ProgramOperation {
  // An uneven one has a block for each pair, empty ones too. A sparse one has none, one or two.
  enum Kind { kAllReduce, kEven, kUneven, kSparse };

  Kind kind;
  int input;  // buffers
  int output;
  size_t bytes;  // of all-reduce, or of each block of an even one
  bool knowsLargest;
  std::vector<ProgramBlock> blocks;
};

using ProgramStep = std::vector<ProgramOperation>;  // two of them are in a group

struct Program {
  static constexpr int kBuffers = 4;
  static constexpr size_t kLargestBlock = 280'000;

  Program(uint64_t seed, int rankCount) : ranks(rankCount), random_(seed) {
    constexpr std::array<size_t, 8> kScales{8, 8, 300, 300, 5000, 5000, 70'000, kLargestBlock};
    largest = kScales[random_.below(kScales.size())];
    isRegistered = random_.oneIn(4);
    steps.resize(1 + random_.below(6));
    int input = 0;
    for (ProgramStep& step : steps) {
      const int output = (input + 1 + static_cast<int>(random_.below(2))) % kBuffers;
      if (random_.oneIn(4)) step.push_back(drawOperation(input, (input + 3) % kBuffers));
      step.push_back(drawOperation(input, output));
      if (random_.oneIn(2)) std::ranges::reverse(step);
      input = output;
    }
    repeatedFrom = random_.below(steps.size());
    repeatedTo = repeatedFrom + 1 + random_.below(steps.size() - repeatedFrom);
    repeats = 1 + random_.below(2);
    hasGraph = random_.oneIn(3);
  }

  size_t bufferBytes() const { return 2 * largest * ranks; }

  // By rank and buffer.
  std::vector<std::array<Bytes, kBuffers>> initial(uint64_t seed) const {
    std::vector<std::array<Bytes, kBuffers>> memory(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      for (int i = 0; i < kBuffers; ++i) memory[rank][i] = noise((seed * 8 + rank) * kBuffers + i, bufferBytes());
    }
    return memory;
  }

  void applyTo(std::vector<std::array<Bytes, kBuffers>>& memory) const {
    const auto apply = [&](size_t from, size_t to) {
      for (size_t i = from; i < to; ++i) {
        for (const ProgramOperation& operation : steps[i]) applyOne(operation, memory);
      }
    };
    apply(0, repeatedFrom);
    for (size_t i = 0; i < repeats; ++i) apply(repeatedFrom, repeatedTo);
    apply(repeatedTo, steps.size());
  }

  int ranks;
  size_t largest;
  bool isRegistered;
  std::vector<ProgramStep> steps;
  // These steps run so many times. With `hasGraph`, ranks may capture them.
  size_t repeatedFrom;
  size_t repeatedTo;
  size_t repeats;
  bool hasGraph;

 private:
  size_t drawSize() {
    return random_.oneIn(5) ? 0 : 1 + random_.below(std::max<size_t>(largest >> random_.below(3) * 4, 1));
  }

  ProgramOperation drawOperation(int input, int output) {
    ProgramOperation made{static_cast<ProgramOperation::Kind>(random_.below(4)), input, output, drawSize(),
                          random_.oneIn(2)};
    if (made.kind == ProgramOperation::kAllReduce) made.bytes = bufferBytes();
    // A hub has a block to and from every rank, so that it alone could take a sparse one for an all-to-all.
    const int hub = static_cast<int>(random_.below(2 * ranks));
    for (size_t round = 0; round < (made.kind == ProgramOperation::kSparse && hub >= ranks ? 2U : 1U); ++round) {
      for (int pair = 0; pair < ranks * ranks && made.kind != ProgramOperation::kAllReduce; ++pair) {
        const int source = pair / ranks;
        const int target = pair % ranks;
        const bool hasEarlier = std::ranges::any_of(
            made.blocks, [&](const ProgramBlock& block) { return block.source == source && block.target == target; });
        const bool isLeftOut =
            hub < ranks ? source != hub && target != hub : random_.oneIn(3) || (round > 0 && !hasEarlier);
        if (made.kind == ProgramOperation::kSparse && isLeftOut) continue;
        const size_t stride = made.kind == ProgramOperation::kEven ? made.bytes : largest;
        made.blocks.push_back({source, target, (round * ranks + target) * stride, (round * ranks + source) * stride,
                               made.kind == ProgramOperation::kEven ? made.bytes : drawSize()});
      }
    }
    return made;
  }

  void applyOne(const ProgramOperation& operation, std::vector<std::array<Bytes, kBuffers>>& memory) const {
    for (const auto& [source, target, from, to, bytes] : operation.blocks) {
      std::copy_n(memory[source][operation.input].data() + from, bytes, memory[target][operation.output].data() + to);
    }
    if (operation.kind != ProgramOperation::kAllReduce) return;
    Bytes total(operation.bytes);
    for (const auto& buffers : memory) {
      std::ranges::transform(total, buffers[operation.input], total.begin(), std::plus<uint8_t>());
    }
    for (auto& buffers : memory) buffers[operation.output] = total;
  }

  fabric::Random random_;
};

}  // namespace braid::job
