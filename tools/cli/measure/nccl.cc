#include "cli/measure/nccl.h"

#include <algorithm>
#include <utility>

#include "cli/shared/installation.h"

namespace braid::measure {
namespace {

constexpr int kSum = 0;
constexpr int kRoot = 0;
constexpr uint64_t kAlignment = 16;  // NCCL's kernels are slower on anything less
constexpr int kOldestNccl = 22200;   // the first that takes a tuner from the program itself

size_t floatsIn(uint64_t bytes) { return std::max(bytes / kAlignment, uint64_t{1}) * kAlignment / sizeof(float); }

std::string usualLibrary() {
  constexpr const char* kName = "libnccl.so.2";
  return loaderFinds(kName) ? kName : findPipsNccl().value_or(kName).string();
}

}  // namespace

std::string nameOfVersion(int code) { return text("{}.{}.{}", code / 10000, code / 100 % 100, code % 100); }

uint64_t bufferBytesFor(uint64_t bytes, int ranks) { return std::max(bytes, kAlignment * ranks); }

Nccl::Nccl(const std::string& file, RankGpu& gpu)
    : library_(file.empty() ? usualLibrary() : file, "give --nccl the path of the libnccl.so.2 that your jobs use"),
      gpu_(gpu) {
  check(library_.find<int(int*)>("ncclGetVersion")(&version_));
  if (version_ < kOldestNccl)
    throw Error(Fault::kUsage, "{} is NCCL {}; give --nccl 2.22 or later", library_.file(), nameOfVersion(version_));
}

std::string Nccl::makeId() const {
  Id id{};
  check(library_.find<int(Id*)>("ncclGetUniqueId")(&id));
  return {id.data(), id.size()};
}

void Nccl::join(std::string_view id, int rank, int ranks) {
  Id bytes{};
  id.copy(bytes.data(), bytes.size());
  check(library_.find<int(Comm*, int, Id, int)>("ncclCommInitRank")(&comm_, ranks, bytes, rank));
  rank_ = rank;
  ranks_ = ranks;
}

void Nccl::leave() {
  // NCCL would release these only after it has freed the proxy that holds them.
  for (void* const handle : std::exchange(registrations_, {})) {
    if (handle != nullptr) check(library_.find<int(Comm, void*)>("ncclCommDeregister")(comm_, handle));
  }
  if (comm_ != nullptr) check(library_.find<int(Comm)>("ncclCommDestroy")(std::exchange(comm_, nullptr)));
}

size_t Nccl::floatsEach(uint64_t bytes) const { return floatsIn(bytes / ranks_); }

size_t Nccl::elementsOf(tuner::Op op, uint64_t bytes) const {
  return op == tuner::Op::kAllToAll ? floatsEach(bytes) * ranks_ : floatsIn(bytes);
}

void Nccl::registerBuffers() {
  auto* const add = library_.find<int(Comm, void*, size_t, void**)>("ncclCommRegister");
  for (void* const buffer : {gpu_.input(), gpu_.output()})
    check(add(comm_, buffer, gpu_.bufferBytes(), &registrations_.emplace_back()));
}

void Nccl::enqueue(tuner::Op op, uint64_t bytes, int type) const {
  const void* const in = gpu_.input();
  void* const out = gpu_.output();
  const size_t whole = floatsIn(bytes);
  const size_t share = floatsEach(bytes);
  switch (op) {
    case tuner::Op::kBroadcast:
      return check(broadcast_(in, out, whole, type, kRoot, comm_, gpu_.stream()));
    case tuner::Op::kReduce:
      return check(reduce_(in, out, whole, type, kSum, kRoot, comm_, gpu_.stream()));
    case tuner::Op::kAllGather:
      return check(allGather_(in, out, share, type, comm_, gpu_.stream()));
    case tuner::Op::kReduceScatter:
      return check(reduceScatter_(in, out, share, type, kSum, comm_, gpu_.stream()));
    case tuner::Op::kAllReduce:
      return check(allReduce_(in, out, whole, type, kSum, comm_, gpu_.stream()));
    case tuner::Op::kAllToAll:
      return enqueueAllToAll(share, type);
  }
}

// As PyTorch and JAX do it, and as ncclAlltoAll does inside.
void Nccl::enqueueAllToAll(size_t countEach, int type) const {
  check(groupStart_());
  for (int peer = 0; peer < ranks_; ++peer) {
    check(send_(static_cast<float*>(gpu_.input()) + peer * countEach, countEach, type, peer, comm_, gpu_.stream()));
    check(receive_(static_cast<float*>(gpu_.output()) + peer * countEach, countEach, type, peer, comm_, gpu_.stream()));
  }
  check(groupEnd_());
}

void Nccl::checkHealth() const {
  int state = 0;
  check(asyncError_(comm_, &state));
  check(state);
}

void Nccl::check(int result) const {
  if (result == 0) return;
  throw Error(Fault::kSystem, "NCCL failed: {} ({}); NCCL_DEBUG=INFO tells more",
              library_.find<const char*(int)>("ncclGetErrorString")(result),
              trim(library_.find<const char*(Comm)>("ncclGetLastError")(nullptr)));
}

}  // namespace braid::measure
