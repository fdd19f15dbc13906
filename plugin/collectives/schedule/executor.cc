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
  Sizes(const Routine& routine, size_t count, Type type)
      : block(blockBytesOf(count, type)),
        chunk((count + routine.chunksPerBlock - 1) / routine.chunksPerBlock * sizeOf(type)),
        paddedBlock(chunk * routine.chunksPerBlock),
        input(routine.inPlace ? 0 : aligned(routine.inputBlocks() * paddedBlock)),
        output(aligned(routine.outputBlocks() * paddedBlock)),
        scratch(routine.scratchChunks * chunk) {}

  size_t block;
  size_t chunk;
  size_t paddedBlock;
  size_t input;
  size_t output;
  size_t scratch;
};

// Where the routine finds its buffers: the caller's, or stand-ins in the scratch.
struct Workspace {
  Workspace(const Routine& routine, const Sizes& sizes, const std::byte* callersInput, std::byte* callersOutput,
            Machine& machine) {
    const size_t inputBytes = callersInput == nullptr ? sizes.input : 0;
    const size_t outputBytes = callersOutput == nullptr ? sizes.output : 0;
    const size_t bytes = inputBytes + outputBytes + sizes.scratch;
    std::byte* const room = bytes > 0 ? machine.scratch(bytes) : nullptr;
    output = callersOutput != nullptr ? callersOutput : room + inputBytes;
    input = callersInput != nullptr ? const_cast<std::byte*>(callersInput) : room;
    if (routine.inPlace) input = output + routine.homeBlock(routine.rank) * sizes.paddedBlock;
    scratch = room + inputBytes + outputBytes;
  }

  std::byte* input;
  std::byte* output;
  std::byte* scratch;
};

struct Extent {
  std::byte* data;
  size_t bytes;
};

void runStages(const Routine& routine, Type type, Machine& machine, const auto& locate) {
  std::vector<Piece> copies;
  std::vector<Piece> sums;
  std::vector<Message> messages;
  for (const Stage& stage : routine.stages) {
    copies.clear();
    sums.clear();
    messages.clear();
    for (const Move& move : stage.moves) {
      const Extent to = locate(move.to, move.count);
      if (to.bytes > 0) (move.sums ? sums : copies).push_back({to.data, locate(move.from, move.count).data, to.bytes});
    }
    for (const Transfer& transfer : stage.transfers) {
      const Extent extent = locate(transfer.place, transfer.count);
      if (extent.bytes > 0) messages.push_back({transfer.sends, transfer.peer, extent.data, extent.bytes});
    }
    if (!copies.empty()) machine.copy(copies);
    if (!sums.empty()) machine.sum(sums, type);
    if (!messages.empty()) machine.exchange(messages);
  }
}

void runIn(const Workspace& space, const Routine& routine, size_t chunkBytes, Type type, Machine& machine) {
  const std::array starts{space.input, space.output, space.scratch};
  runStages(routine, type, machine, [&](Place place, uint64_t count) {
    return Extent{starts[static_cast<size_t>(place.buffer)] + place.chunk * chunkBytes, count * chunkBytes};
  });
}

void copyBlocks(uint64_t blocks, Machine& machine, const auto& pieceOf) {
  std::vector<Piece> pieces;
  for (uint64_t block = 0; block < blocks; ++block) {
    if (const Piece piece = pieceOf(block); piece.bytes > 0) pieces.push_back(piece);
  }
  if (!pieces.empty()) machine.copy(pieces);
}

bool hasMessageIn(const Routine& routine, Buffer buffer) {
  return std::ranges::any_of(routine.stages, [&](const Stage& stage) {
    return std::ranges::count(stage.transfers, buffer, [](const Transfer& one) { return one.place.buffer; }) > 0;
  });
}

// It uses the caller's buffers where it may, and where they fit the routine.
void runAtOnce(const Routine& routine, const Operands& operands, Machine& machine, bool mayUseInput,
               bool mayUseOutput) {
  const Sizes sizes(routine, operands.count, operands.type);
  const bool pads = sizes.paddedBlock != sizes.block;
  const bool overlap =
      std::less()(operands.input, operands.output + routine.outputBlocks() * sizes.block) &&
      std::less<const std::byte*>()(operands.output, operands.input + routine.inputBlocks() * sizes.block);
  const bool atHome = operands.input == operands.output + routine.homeBlock(routine.rank) * sizes.block;
  const bool usesInput = mayUseInput && !pads && !overlap && !routine.writesInput;
  const bool usesOutput = mayUseOutput && !pads && (!routine.inPlace || !overlap || atHome);
  const Workspace space(routine, sizes, usesInput ? operands.input : nullptr, usesOutput ? operands.output : nullptr,
                        machine);

  if (space.input != operands.input) {
    copyBlocks(routine.inputBlocks(), machine, [&](uint64_t block) {
      return Piece{space.input + block * sizes.paddedBlock, operands.input + block * sizes.block, sizes.block};
    });
  }
  runIn(space, routine, sizes.chunk, operands.type, machine);
  if (space.output != operands.output) {
    copyBlocks(routine.outputBlocks(), machine, [&](uint64_t block) {
      return Piece{operands.output + block * sizes.block, space.output + block * sizes.paddedBlock, sizes.block};
    });
  }
}

// `blockOf` gives a block of the caller's input or output, which has at most `count` elements.
void runInPasses(const Routine& routine, size_t count, Type type, Machine& machine, size_t scratchBytes,
                 const auto& blockOf) {
  const size_t most = countPerPass(routine, type, scratchBytes);
  if (most == 0)
    throw Error(Fault::kUsage, "this schedule has too many chunks for its scratch; raise BRAID_SCRATCH_KB");
  for (size_t done = 0; done < count; done += most) {
    const Sizes sizes(routine, std::min(most, count - done), type);
    const Workspace space(routine, sizes, nullptr, nullptr, machine);
    const auto partOf = [&, offset = done * sizeOf(type)](Buffer buffer, uint64_t block) {
      const Extent whole = blockOf(buffer, block);
      return offset < whole.bytes ? Extent{whole.data + offset, std::min(sizes.block, whole.bytes - offset)} : Extent{};
    };
    copyBlocks(routine.inputBlocks(), machine, [&](uint64_t block) {
      const Extent part = partOf(Buffer::kInput, block);
      return Piece{space.input + block * sizes.paddedBlock, part.data, part.bytes};
    });
    runIn(space, routine, sizes.chunk, type, machine);
    copyBlocks(routine.outputBlocks(), machine, [&](uint64_t block) {
      const Extent part = partOf(Buffer::kOutput, block);
      return Piece{part.data, space.output + block * sizes.paddedBlock, part.bytes};
    });
  }
}

auto blocksOf(const Operands& operands) {
  return [&operands, bytes = blockBytesOf(operands.count, operands.type)](Buffer buffer, uint64_t block) {
    std::byte* const start = buffer == Buffer::kInput ? const_cast<std::byte*>(operands.input) : operands.output;
    return Extent{start + block * bytes, bytes};
  };
}

auto blocksOf(const UnevenOperands& operands) {
  return [&operands, size = sizeOf(operands.type)](Buffer buffer, uint64_t peer) {
    const UnevenOperands::Side& side = buffer == Buffer::kInput ? operands.sent : operands.received;
    std::byte* const start = buffer == Buffer::kInput ? const_cast<std::byte*>(operands.input) : operands.output;
    return side.counts[peer] == 0 ? Extent{} : Extent{start + side.offsets[peer] * size, side.counts[peer] * size};
  };
}

std::vector<Message> messagesOfBlocks(int ranks, const auto& blockOf) {
  std::vector<Message> messages;
  for (int peer = 0; peer < ranks; ++peer) {
    for (const Buffer buffer : {Buffer::kInput, Buffer::kOutput}) {
      const Extent block = blockOf(buffer, peer);
      messages.push_back({buffer == Buffer::kInput, peer, block.data, block.bytes});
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

void replay(const Routine& traffic, const std::byte* input, std::byte* output, Machine& machine) {
  runStages(traffic, Type::kUint8, machine, [&](Place place, uint64_t bytes) {
    return Extent{(place.buffer == Buffer::kInput ? const_cast<std::byte*>(input) : output) + place.chunk, bytes};
  });
}

size_t scratchBytesFor(const Routine& routine, size_t count, Type type) {
  const Sizes sizes(routine, count, type);
  return sizes.input + sizes.output + sizes.scratch;
}

void run(const Routine& routine, const Operands& operands, Machine& machine) {
  if (operands.count > 0) runAtOnce(routine, operands, machine, true, true);
}

std::vector<Message> messagesOf(const Operands& operands, int ranks) {
  return operands.count == 0 ? std::vector<Message>() : messagesOfBlocks(ranks, blocksOf(operands));
}

std::vector<Message> messagesOf(const UnevenOperands& operands) {
  return messagesOfBlocks(static_cast<int>(operands.sent.counts.size()), blocksOf(operands));
}

size_t countPerPass(const Routine& routine, Type type, size_t scratchBytes) {
  constexpr size_t kWidestCopy = 16;
  const size_t room = scratchBytes - std::min(scratchBytes, 2 * aligned(1));
  const size_t chunkBytes = room / (routine.inputChunks() + routine.outputChunks() + routine.mostScratchChunks);
  return chunkBytes / kWidestCopy * kWidestCopy / sizeOf(type) * routine.chunksPerBlock;
}

void runInScratch(const Routine& routine, const Operands& operands, Machine& machine, size_t scratchBytes) {
  if (operands.count == 0 || operands.count > countPerPass(routine, operands.type, scratchBytes)) {
    return runInPasses(routine, operands.count, operands.type, machine, scratchBytes, blocksOf(operands));
  }
  runAtOnce(routine, operands, machine, !hasMessageIn(routine, Buffer::kInput),
            !hasMessageIn(routine, Buffer::kOutput));
}

void runInScratch(const Routine& routine, const UnevenOperands& operands, Machine& machine, size_t scratchBytes) {
  const auto blockOf = blocksOf(operands);
  if (routine.straight) {
    return runStages(routine, operands.type, machine,
                     [&](Place place, uint64_t /*count*/) { return blockOf(place.buffer, place.chunk); });
  }
  if (operands.largestCount == 0) throw Error(Fault::kUsage, "this schedule needs to be given the largest count");
  runInPasses(routine, operands.largestCount, operands.type, machine, scratchBytes, blockOf);
}

}  // namespace braid::collective
