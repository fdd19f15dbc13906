// The NCCL that the program has loaded, wherever it came from, and never the shim that stands in front of it.
#pragma once

#include <span>

#include "collective/cuda.h"
#include "collective/executor.h"

struct ncclComm;

namespace braid::collective {

// What each library that the program has loaded would find under this name.
std::vector<void*> findLoadedSymbols(const char* name);

// Null if the program has no NCCL, or its NCCL has no such function.
void* findNcclFunction(const char* name);

// The ncclResult_t that stands for an error.
int ncclResultOf(const std::exception& error);

// Calls on one communicator. They throw if NCCL fails, and return once the work is on the stream, even if the
// communicator is a non-blocking one.
class NcclCalls {
 public:
  explicit NcclCalls(ncclComm* comm);

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  int device() const { return device_; }

  void exchange(std::span<const Message> messages, cu::Stream stream) const;
  bool hasAllToAll() const;
  void allToAll(const Operands& operands, cu::Stream stream) const;
  void allGatherInPlace(std::byte* all, size_t bytesEach, cu::Stream stream) const;

 private:
  struct Functions;

  void check(int result) const;
  void settle(int result) const;

  const Functions& nccl_;
  ncclComm* comm_;
  int rank_ = 0;
  int ranks_ = 0;
  int device_ = 0;
};

}  // namespace braid::collective
