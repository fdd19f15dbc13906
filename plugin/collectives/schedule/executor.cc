#include "collectives/schedule/executor.h"

#include <algorithm>
#include <array>

namespace braid::collective {
namespace {

constexpr size_t kMostBlockBytes = size_t{1} << 38;  // times kMostChunks, it still fits a size_t

// Keeps each part of the scratch as aligned as an allocation is.
size_t aligned(size_t bytes) { return (bytes + 255) / 256 * 256; }

// A block that does not divide into its chunks is padded in the scratch, so that all chunks have one size.
struct Sizes {
  Sizes(const ExecutionPlan& plan, size_t count, Type type)
      : block(blockBytesOf(count, type)),
        chunk((count + plan.chunksPerBlock - 1) / plan.chunksPerBlock * sizeOf(type)),
        paddedBlock(chunk * plan.chunksPerBlock),
        input(plan.inPlace ? 0 : aligned(plan.inputBlocks() * paddedBlock)),
        output(aligned(plan.outputBlocks() * paddedBlock)),
        scratch(plan.scratchChunks * chunk) {}

  size_t block;
  size_t chunk;
  size_t paddedBlock;
  size_t input;
  size_t output;
  size_t scratch;
};

// Where the plan finds its buffers: the caller's, or stand-ins in the scratch.
struct Workspace {
  Workspace(const ExecutionPlan& plan, const Sizes& sizes, const std::byte* callersInput, std::byte* callersOutput,
            ExecutionBackend& backend) {
    const size_t inputBytes = callersInput == nullptr ? sizes.input : 0;
    const size_t outputBytes = callersOutput == nullptr ? sizes.output : 0;
    const size_t bytes = inputBytes + outputBytes + sizes.scratch;
    std::byte* const room = bytes > 0 ? backend.scratch(bytes) : nullptr;
    output = callersOutput != nullptr ? callersOutput : room + inputBytes;
    input = callersInput != nullptr ? const_cast<std::byte*>(callersInput) : room;
    if (plan.inPlace) input = output + plan.homeBlock(plan.rank) * sizes.paddedBlock;
    scratch = room + inputBytes + outputBytes;
  }

  std::byte* input;
  std::byte* output;
  std::byte* scratch;
};

struct ByteRange {
  std::byte* data;
  size_t bytes;
};

void runStages(const ExecutionPlan& plan, Type type, ExecutionBackend& backend, const auto& locate) {
  std::vector<MemoryPiece> copies;
  std::vector<MemoryPiece> sums;
  std::vector<P2pMessage> messages;
  for (const Stage& stage : plan.stages) {
    copies.clear();
    sums.clear();
    messages.clear();
    for (const LocalMove& move : stage.moves) {
      const ByteRange to = locate(move.to, move.count);
      if (to.bytes > 0) (move.sums ? sums : copies).push_back({to.data, locate(move.from, move.count).data, to.bytes});
    }
    for (const PeerTransfer& transfer : stage.transfers) {
      const ByteRange extent = locate(transfer.place, transfer.count);
      if (extent.bytes > 0) messages.push_back({transfer.sends, transfer.peer, extent.data, extent.bytes});
    }
    if (!copies.empty()) backend.copy(copies);
    if (!sums.empty()) backend.sum(sums, type);
    if (!messages.empty()) backend.exchange(messages);
  }
}

void runIn(const Workspace& space, const ExecutionPlan& plan, size_t chunkBytes, Type type, ExecutionBackend& backend) {
  const std::array starts{space.input, space.output, space.scratch};
  runStages(plan, type, backend, [&](ChunkAddress place, uint64_t count) {
    return ByteRange{starts[static_cast<size_t>(place.buffer)] + place.chunk * chunkBytes, count * chunkBytes};
  });
}

void copyBlocks(uint64_t blocks, ExecutionBackend& backend, const auto& pieceOf) {
  std::vector<MemoryPiece> pieces;
  for (uint64_t block = 0; block < blocks; ++block) {
    if (const MemoryPiece piece = pieceOf(block); piece.bytes > 0) pieces.push_back(piece);
  }
  if (!pieces.empty()) backend.copy(pieces);
}

bool hasMessageIn(const ExecutionPlan& plan, BufferKind buffer) {
  return std::ranges::any_of(plan.stages, [&](const Stage& stage) {
    return std::ranges::count(stage.transfers, buffer, [](const PeerTransfer& one) { return one.place.buffer; }) > 0;
  });
}

// It uses the caller's buffers where it may, and where they fit the plan.
void runAtOnce(const ExecutionPlan& plan, const Operands& operands, ExecutionBackend& backend, bool mayUseInput,
               bool mayUseOutput) {
  const Sizes sizes(plan, operands.count, operands.type);
  const bool pads = sizes.paddedBlock != sizes.block;
  const bool overlap =
      std::less()(operands.input, operands.output + plan.outputBlocks() * sizes.block) &&
      std::less<const std::byte*>()(operands.output, operands.input + plan.inputBlocks() * sizes.block);
  const bool atHome = operands.input == operands.output + plan.homeBlock(plan.rank) * sizes.block;
  const bool usesInput = mayUseInput && !pads && !overlap && !plan.writesInput;
  const bool usesOutput = mayUseOutput && !pads && (!plan.inPlace || !overlap || atHome);
  const Workspace space(plan, sizes, usesInput ? operands.input : nullptr, usesOutput ? operands.output : nullptr,
                        backend);

  if (space.input != operands.input) {
    copyBlocks(plan.inputBlocks(), backend, [&](uint64_t block) {
      return MemoryPiece{space.input + block * sizes.paddedBlock, operands.input + block * sizes.block, sizes.block};
    });
  }
  runIn(space, plan, sizes.chunk, operands.type, backend);
  if (space.output != operands.output) {
    copyBlocks(plan.outputBlocks(), backend, [&](uint64_t block) {
      return MemoryPiece{operands.output + block * sizes.block, space.output + block * sizes.paddedBlock, sizes.block};
    });
  }
}

// `blockOf` gives a block of the caller's input or output, which has at most `count` elements.
void runInPasses(const ExecutionPlan& plan, size_t count, Type type, ExecutionBackend& backend, size_t scratchBytes,
                 const auto& blockOf) {
  const size_t most = countPerPass(plan, type, scratchBytes);
  if (most == 0)
    throw Error(Fault::kUsage, "this schedule has too many chunks for its scratch; raise BRAID_SCRATCH_KB");
  for (size_t done = 0; done < count; done += most) {
    const Sizes sizes(plan, std::min(most, count - done), type);
    const Workspace space(plan, sizes, nullptr, nullptr, backend);
    const auto partOf = [&, offset = done * sizeOf(type)](BufferKind buffer, uint64_t block) {
      const ByteRange whole = blockOf(buffer, block);
      return offset < whole.bytes ? ByteRange{whole.data + offset, std::min(sizes.block, whole.bytes - offset)}
                                  : ByteRange{};
    };
    copyBlocks(plan.inputBlocks(), backend, [&](uint64_t block) {
      const ByteRange part = partOf(BufferKind::kInput, block);
      return MemoryPiece{space.input + block * sizes.paddedBlock, part.data, part.bytes};
    });
    runIn(space, plan, sizes.chunk, type, backend);
    copyBlocks(plan.outputBlocks(), backend, [&](uint64_t block) {
      const ByteRange part = partOf(BufferKind::kOutput, block);
      return MemoryPiece{part.data, space.output + block * sizes.paddedBlock, part.bytes};
    });
  }
}

auto blocksOf(const Operands& operands) {
  return [&operands, bytes = blockBytesOf(operands.count, operands.type)](BufferKind buffer, uint64_t block) {
    std::byte* const start = buffer == BufferKind::kInput ? const_cast<std::byte*>(operands.input) : operands.output;
    return ByteRange{start + block * bytes, bytes};
  };
}

auto blocksOf(const UnevenOperands& operands) {
  return [&operands, size = sizeOf(operands.type)](BufferKind buffer, uint64_t peer) {
    const UnevenOperands::Side& side = buffer == BufferKind::kInput ? operands.sent : operands.received;
    std::byte* const start = buffer == BufferKind::kInput ? const_cast<std::byte*>(operands.input) : operands.output;
    return side.counts[peer] == 0 ? ByteRange{}
                                  : ByteRange{start + side.offsets[peer] * size, side.counts[peer] * size};
  };
}

std::vector<P2pMessage> messagesOfBlocks(int ranks, const auto& blockOf) {
  std::vector<P2pMessage> messages;
  for (int peer = 0; peer < ranks; ++peer) {
    for (const BufferKind buffer : {BufferKind::kInput, BufferKind::kOutput}) {
      const ByteRange block = blockOf(buffer, peer);
      messages.push_back({buffer == BufferKind::kInput, peer, block.data, block.bytes});
    }
  }
  return messages;
}

}  // namespace

size_t blockBytesOf(size_t count, Type type) {
  if (count > kMostBlockBytes / sizeOf(type)) {
    throw Error(Fault::kUsage, "a count of {} is over {} GiB; counts are in elements", count, kMostBlockBytes >> 30);
  }
  return count * sizeOf(type);
}

void checkCounts(const UnevenOperands& operands, int rank) {
  if (operands.sent.counts[rank] != operands.received.counts[rank]) {
    throw Error(Fault::kUsage, "rank {} sends itself {} elements and receives {}; make them equal", rank,
                operands.sent.counts[rank], operands.received.counts[rank]);
  }
  for (const UnevenOperands::Side* side : {&operands.sent, &operands.received}) {
    for (const size_t count : side->counts) {
      blockBytesOf(count, operands.type);
      if (operands.largestCount == 0 || count <= operands.largestCount) continue;
      throw Error(Fault::kUsage, "a count is {}, but the largest was given as {}; raise that on all ranks, or give 0",
                  count, operands.largestCount);
    }
  }
}

std::optional<Type> typeNumbered(int number) {
  if (number < 0 || number > static_cast<int>(Type::kFloat8E5M2)) return std::nullopt;
  return static_cast<Type>(number);
}

size_t sizeOf(Type type) {
  constexpr std::array<size_t, 12> kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return kSizes[static_cast<size_t>(type)];
}

void replay(const ExecutionPlan& traffic, const std::byte* input, std::byte* output, ExecutionBackend& backend) {
  runStages(traffic, Type::kUint8, backend, [&](ChunkAddress place, uint64_t bytes) {
    return ByteRange{(place.buffer == BufferKind::kInput ? const_cast<std::byte*>(input) : output) + place.chunk,
                     bytes};
  });
}

size_t scratchBytesFor(const ExecutionPlan& plan, size_t count, Type type) {
  const Sizes sizes(plan, count, type);
  return sizes.input + sizes.output + sizes.scratch;
}

void run(const ExecutionPlan& plan, const Operands& operands, ExecutionBackend& backend) {
  if (operands.count > 0) runAtOnce(plan, operands, backend, true, true);
}

std::vector<P2pMessage> messagesOf(const Operands& operands, int ranks) {
  return operands.count == 0 ? std::vector<P2pMessage>() : messagesOfBlocks(ranks, blocksOf(operands));
}

std::vector<P2pMessage> messagesOf(const UnevenOperands& operands) {
  return messagesOfBlocks(static_cast<int>(operands.sent.counts.size()), blocksOf(operands));
}

size_t countPerPass(const ExecutionPlan& plan, Type type, size_t scratchBytes) {
  constexpr size_t kWidestCopy = 16;
  const size_t room = scratchBytes - std::min(scratchBytes, 2 * aligned(1));
  const size_t chunkBytes = room / (plan.inputChunks() + plan.outputChunks() + plan.mostScratchChunks);
  return chunkBytes / kWidestCopy * kWidestCopy / sizeOf(type) * plan.chunksPerBlock;
}

void runInScratch(const ExecutionPlan& plan, const Operands& operands, ExecutionBackend& backend, size_t scratchBytes) {
  if (operands.count == 0 || operands.count > countPerPass(plan, operands.type, scratchBytes)) {
    return runInPasses(plan, operands.count, operands.type, backend, scratchBytes, blocksOf(operands));
  }
  runAtOnce(plan, operands, backend, !hasMessageIn(plan, BufferKind::kInput), !hasMessageIn(plan, BufferKind::kOutput));
}

void runInScratch(const ExecutionPlan& plan, const UnevenOperands& operands, ExecutionBackend& backend,
                  size_t scratchBytes) {
  const auto blockOf = blocksOf(operands);
  if (plan.straight) {
    return runStages(plan, operands.type, backend,
                     [&](ChunkAddress place, uint64_t /*count*/) { return blockOf(place.buffer, place.chunk); });
  }
  if (operands.largestCount == 0) throw Error(Fault::kUsage, "this schedule needs to be given the largest count");
  runInPasses(plan, operands.largestCount, operands.type, backend, scratchBytes, blockOf);
}

}  // namespace braid::collective
