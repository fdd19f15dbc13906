// Resolves a plan's chunks to bytes for one call, and runs its stages on a backend.
#pragma once

#include <span>

#include "collectives/kernels/arguments.h"
#include "collectives/offload/message.h"
#include "collectives/schedule/execution_plan.h"

namespace braid::collective {

// Numbered as ncclDataType_t.
enum class Type : uint8_t {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
  kFloat8E4M3,
  kFloat8E5M2
};

std::optional<Type> typeNumbered(int number);
size_t sizeOf(Type type);

// Throws for a count that is far too large.
size_t blockBytesOf(size_t count, Type type);

using offload::P2pMessage;

// What a call asks for takes effect after all that earlier calls asked for. No list is empty, nor anything in one.
class ExecutionBackend {
 public:
  virtual ~ExecutionBackend() = default;

  // A run asks before all else, and may ask again for no more.
  virtual std::byte* scratch(size_t bytes) = 0;
  virtual void copy(std::span<const MemoryPiece> pieces) = 0;
  virtual void sum(std::span<const MemoryPiece> pieces, Type type) = 0;
  // Messages between two ranks match in order.
  virtual void exchange(std::span<const P2pMessage> messages) = 0;
};

// The buffers may overlap, whatever the plan was written for. The input is written only where they do.
struct Operands {
  const std::byte* input;
  std::byte* output;
  size_t count;  // elements in a block
  Type type;
};

void run(const ExecutionPlan& plan, const Operands& operands, ExecutionBackend& backend);

// Sends the messages of traffic from the start of `input`, and receives each into its place in `output`.
void replay(const ExecutionPlan& traffic, const std::byte* input, std::byte* output, ExecutionBackend& backend);

// The most that `run` asks a backend for.
size_t scratchBytesFor(const ExecutionPlan& plan, size_t count, Type type);

// All-to-all in which each pair of ranks has a count of its own. The buffers must not overlap.
struct UnevenOperands {
  struct Side {
    std::vector<size_t> counts;  // by peer, in elements
    std::vector<size_t> offsets;
  };

  const std::byte* input;
  Side sent;
  std::byte* output;
  Side received;
  Type type;
  // What no count on any rank is above; 0 if unknown. A plan that is not straight pads each block to it.
  size_t largestCount;
};

// Throws if they cannot be right.
void checkCounts(const UnevenOperands& operands, int rank);

// An all-to-all as NCCL has it: a send and a receive for each rank, empty ones too.
std::vector<P2pMessage> messagesOf(const Operands& operands, int ranks);
std::vector<P2pMessage> messagesOf(const UnevenOperands& operands);

// How many elements of each block fit in so much scratch at once. It is the same on all ranks, and may be 0.
size_t countPerPass(const ExecutionPlan& plan, Type type, size_t scratchBytes);

// For NCCL's sends and receives, in as many passes as it takes. Those go wrong between a registered buffer and another,
// so all messages go from scratch to scratch. Only a straight plan's uneven ones are the caller's own, at both ends.
void runInScratch(const ExecutionPlan& plan, const Operands& operands, ExecutionBackend& backend, size_t scratchBytes);
// Throws if the plan is not straight and `largestCount` is unknown.
void runInScratch(const ExecutionPlan& plan, const UnevenOperands& operands, ExecutionBackend& backend,
                  size_t scratchBytes);

}  // namespace braid::collective
