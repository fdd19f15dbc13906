// The part of NCCL's API that `braid tune` and `braid check` call, loaded at run time so that it measures the user's
// own NCCL.
#pragma once

#include <array>
#include <vector>

#include "cli/measure/gpu.h"
#include "tuner/choice.h"

struct ncclComm;

namespace braid::measure {

// As an ncclDataType_t. Both take four bytes.
inline constexpr int kUint32 = 3;
inline constexpr int kFloat = 7;

// It has one communicator at a time.
class Nccl {
 public:
  // With no `file`, it is the loader's NCCL, or else pip's.
  Nccl(const std::string& file, RankGpu& gpu);

  int version() const { return version_; }
  const std::string& file() const { return library_.file(); }
  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  ncclComm* comm() const { return comm_; }
  // What each rank has for another, in a buffer of `bytes`.
  size_t floatsEach(uint64_t bytes) const;
  // The elements of each buffer, in an all-reduce or an all-to-all of `bytes`.
  size_t elementsOf(tuner::Op op, uint64_t bytes) const;

  std::string makeId() const;
  void join(std::string_view id, int rank, int ranks);
  void leave();

  // Until it leaves.
  void registerBuffers();

  void enqueue(tuner::Op op, uint64_t bytes, int type = kFloat) const;
  // Throws if the communicator has failed in the background.
  void checkHealth() const;

 private:
  using Comm = ncclComm*;
  using Stream = gpu::cu::Stream;
  using Id = std::array<char, 128>;

  void enqueueAllToAll(size_t countEach, int type) const;
  void check(int result) const;

  SharedLibrary library_;
  RankGpu& gpu_;
  int version_ = 0;
  Comm comm_ = nullptr;
  int rank_ = 0;
  int ranks_ = 0;
  std::vector<void*> registrations_;

  // Found once, since launching is part of what is timed. The ints are a type, then an operator, root or peer.
  template <typename... Ints>
  using Collective = int(const void* input, void* output, size_t count, Ints..., Comm, Stream);
  using Transfer = int(void* buffer, size_t count, int type, int peer, Comm, Stream);
  Collective<int, int>* broadcast_ = library_.find<Collective<int, int>>("ncclBroadcast");
  Collective<int, int, int>* reduce_ = library_.find<Collective<int, int, int>>("ncclReduce");
  Collective<int>* allGather_ = library_.find<Collective<int>>("ncclAllGather");
  Collective<int, int>* reduceScatter_ = library_.find<Collective<int, int>>("ncclReduceScatter");
  Collective<int, int>* allReduce_ = library_.find<Collective<int, int>>("ncclAllReduce");
  Transfer* send_ = library_.find<Transfer>("ncclSend");
  Transfer* receive_ = library_.find<Transfer>("ncclRecv");
  int (*groupStart_)() = library_.find<int()>("ncclGroupStart");
  int (*groupEnd_)() = library_.find<int()>("ncclGroupEnd");
  int (*asyncError_)(Comm, int*) = library_.find<int(Comm, int*)>("ncclCommGetAsyncError");
};

// "2.28.3" for 22803.
std::string nameOfVersion(int code);

// The bytes of buffer that `ranks` ranks need for a collective of `bytes`.
uint64_t bufferBytesFor(uint64_t bytes, int ranks);

}  // namespace braid::measure
