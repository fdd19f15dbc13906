// The NCCL that the program has loaded, wherever it came from, and never the hooks that stand in front of it.
#pragma once

#include <atomic>
#include <span>

#include "collectives/runtime/cuda.h"
#include "collectives/schedule/executor.h"

struct ncclComm;

namespace braid::collective {

// The loader's own dlsym, which knows nothing of the hooks.
using Dlsym = void*(void* handle, const char* name) noexcept;
Dlsym* loadersDlsym();

// What each library that the program has loaded would find under this name.
std::vector<void*> findLoadedSymbols(const char* name);

// Null if the program has no NCCL, or its NCCL has no such function.
void* findNcclFunction(const char* name);

// Whether NCCL is linked into the program itself, whose calls of it no hook can see.
bool isNcclInProgram();

// A function of NCCL's that returns an ncclResult_t. The arguments must have the types of its parameters.
class NcclFunction {
 public:
  explicit constexpr NcclFunction(const char* name) : name_(name) {}

  const char* name() const { return name_; }

  template <typename... Arguments>
  int operator()(Arguments... arguments) {
    if (address_ == nullptr) address_ = findNcclFunction(name_);
    return address_ != nullptr ? reinterpret_cast<int (*)(Arguments...)>(address_.load())(arguments...) : refuse();
  }

 private:
  int refuse() const;

  const char* name_;
  std::atomic<void*> address_{nullptr};
};

// The ncclResult_t that stands for an error.
int ncclResultOf(const std::exception& error);

// Calls on one communicator. They throw if NCCL fails, and return once the work is on the stream, even if the
// communicator is a non-blocking one.
class NcclCalls {
 public:
  NcclCalls(ncclComm* comm, const std::atomic<bool>& aborted);

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  int device() const { return device_; }

  void exchange(std::span<const P2pMessage> messages, cu::Stream stream) const;
  void allToAll(const Operands& operands, cu::Stream stream) const;
  void allGatherInPlace(std::byte* all, size_t bytesEach, cu::Stream stream) const;
  int asyncError(int* state) const;

  void check(int result) const;
  // Also waits while it is ncclInProgress.
  void settle(int result) const;

 private:
  struct Functions;

  const Functions& nccl_;
  ncclComm* comm_;
  const std::atomic<bool>& aborted_;
  int rank_ = 0;
  int ranks_ = 0;
  int device_ = 0;
};

}  // namespace braid::collective
