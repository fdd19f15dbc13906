// Runs the plans of all ranks in one thread, as strictly as a GPU may: a send waits for its receive, and nothing in
// one batch may touch what another part of it writes.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <deque>

#include "collectives/schedule/executor.h"

namespace braid::collective {

using Words = std::vector<uint32_t>;

inline std::byte* bytesOf(Words& words) { return reinterpret_cast<std::byte*>(words.data()); }

class RecordingBackend final : public ExecutionBackend {
 public:
  struct Batch {
    std::vector<MemoryPiece> pieces;
    bool sums = false;
    std::vector<P2pMessage> messages;
  };

  std::byte* scratch(size_t bytes) override {
    if (batches.empty()) memory.assign(bytes, std::byte{0xee});
    EXPECT_LE(bytes, memory.size());
    return memory.data();
  }
  void copy(std::span<const MemoryPiece> pieces) override { add({{pieces.begin(), pieces.end()}}); }
  void sum(std::span<const MemoryPiece> pieces, Type /*type*/) override { add({{pieces.begin(), pieces.end()}, true}); }
  void exchange(std::span<const P2pMessage> messages) override {
    add({.messages = {messages.begin(), messages.end()}});
  }

  std::vector<std::byte> memory;
  std::deque<Batch> batches;
  int messagesOutsideScratch = 0;

 private:
  void add(Batch batch) {
    std::vector<P2pMessage> uses = batch.messages;  // here `sends` means that it only reads
    for (const MemoryPiece& piece : batch.pieces) {
      uses.push_back({true, 0, const_cast<std::byte*>(piece.from), piece.bytes});
      uses.push_back({false, 0, piece.to, piece.bytes});
    }
    EXPECT_FALSE(uses.empty());
    for (const P2pMessage& message : batch.messages) {
      const bool inScratch =
          !std::less()(message.data, memory.data()) && std::less()(message.data, memory.data() + memory.size());
      messagesOutsideScratch += inScratch ? 0 : 1;
    }
    for (const P2pMessage& a : uses) {
      for (const P2pMessage& b : uses) {
        const bool overlap = std::less()(a.data, b.data + b.bytes) && std::less()(b.data, a.data + a.bytes);
        if (a.bytes == 0 || (&a != &b && !a.sends && overlap)) ADD_FAILURE() << "a batch is empty in part, or races";
      }
    }
    batches.push_back(std::move(batch));
  }
};

// Does one thing for a rank, if it can.
inline bool stepOnce(std::vector<RecordingBackend>& ranks, int rank) {
  if (ranks[rank].batches.empty()) return false;
  RecordingBackend::Batch& batch = ranks[rank].batches.front();
  for (const MemoryPiece& piece : batch.pieces) {
    if (!batch.sums) std::memcpy(piece.to, piece.from, piece.bytes);
    for (size_t i = 0; batch.sums && i < piece.bytes / sizeof(uint32_t); ++i) {
      reinterpret_cast<uint32_t*>(piece.to)[i] += reinterpret_cast<const uint32_t*>(piece.from)[i];
    }
  }
  if (batch.messages.empty()) {
    ranks[rank].batches.pop_front();
    return true;
  }
  for (auto send = batch.messages.begin(); send != batch.messages.end(); ++send) {
    if (!send->sends || ranks[send->peer].batches.empty()) continue;
    std::vector<P2pMessage>& theirs = ranks[send->peer].batches.front().messages;
    const auto receive = std::ranges::find_if(theirs, [&](const P2pMessage& m) { return !m.sends && m.peer == rank; });
    if (receive == theirs.end()) continue;
    EXPECT_EQ(send->bytes, receive->bytes);
    std::memcpy(receive->data, send->data, std::min(send->bytes, receive->bytes));
    theirs.erase(receive);
    batch.messages.erase(send);
    return true;
  }
  return false;
}

inline void runAll(std::vector<RecordingBackend>& ranks) {
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t rank = 0; rank < ranks.size(); ++rank) moved |= stepOnce(ranks, rank);
  }
  for (const RecordingBackend& rank : ranks) EXPECT_TRUE(rank.batches.empty()) << "deadlock";
}

inline uint32_t valueOf(uint64_t rank, uint64_t index) {
  const uint64_t mixed = ((rank << 32) + index + 1) * 0x9e3779b97f4a7c15;
  return ((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9) >> 32;
}

inline Words expectedOutput(const Geometry& geometry, int rank, size_t count) {
  Words output(geometry.outputBlocks() * count);
  for (int source = 0; source < geometry.ranks; ++source) {
    for (size_t i = 0; i < count; ++i) {
      output[source % geometry.outputBlocks() * count + i] +=
          valueOf(source, rank % geometry.inputBlocks() * count + i);
    }
  }
  return output;
}

// With `scratchBytes`, as on a GPU.
inline void expectRight(const std::vector<ExecutionPlan>& plans, size_t count, bool inPlace, size_t scratchBytes = 0) {
  SCOPED_TRACE(text("{} ranks, count {}, in place: {}", plans.size(), count, inPlace));
  const Geometry& geometry = plans.front();
  std::vector<RecordingBackend> backends(geometry.ranks);
  std::vector<Words> inputs(geometry.ranks);
  std::vector outputs(geometry.ranks, Words(geometry.outputBlocks() * count, 0xdead));
  for (int rank = 0; rank < geometry.ranks; ++rank) {
    for (size_t i = 0; i < geometry.inputBlocks() * count; ++i) inputs[rank].push_back(valueOf(rank, i));
    uint32_t* const home = outputs[rank].data() + geometry.homeBlock(rank) * count;
    if (inPlace) std::ranges::copy(inputs[rank], home);
    const std::byte* const input = inPlace ? reinterpret_cast<std::byte*>(home) : bytesOf(inputs[rank]);
    const Operands operands{input, bytesOf(outputs[rank]), count, Type::kUint32};
    if (scratchBytes == 0) {
      run(plans[rank], operands, backends[rank]);
      EXPECT_LE(backends[rank].memory.size(), scratchBytesFor(plans[rank], count, Type::kUint32));
    } else {
      runInScratch(plans[rank], operands, backends[rank], scratchBytes);
      EXPECT_LE(backends[rank].memory.size(), scratchBytes);
      EXPECT_EQ(backends[rank].messagesOutsideScratch, 0);
    }
  }
  const std::vector<Words> before = inputs;
  runAll(backends);
  EXPECT_EQ(inputs, before);
  for (int rank = 0; rank < geometry.ranks; ++rank)
    EXPECT_EQ(outputs[rank], expectedOutput(geometry, rank, count)) << rank;
}

inline void expectRightAtAllSizes(const std::vector<ExecutionPlan>& plans) {
  for (const size_t count : {0, 1, 2, 5, 12, 60, 67}) {
    for (const bool inPlace : {false, true}) {
      for (const size_t scratchBytes : {0, 3000, 1 << 20}) expectRight(plans, count, inPlace, scratchBytes);
    }
  }
}

}  // namespace braid::collective
