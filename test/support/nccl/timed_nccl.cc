// Stands in for libnccl under `braid tune`. No data moves: each collective only advances the fake GPU's clock.
// FAKE_FAULT=fail, crash or hang makes rank 1 do that in its first all-gather.
#include <dlfcn.h>
#include <nccl/tuner.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include "fakecuda_streams.h"

namespace {

constexpr int kProtocols = 3;
constexpr int kTreeSimple = 2;
constexpr int kRingLl = 3;
constexpr int kRingSimple = 5;

const ncclTuner_v5_t* tuner = nullptr;
void* tunerContext = nullptr;
int ownRank = 0;
int ranks = 0;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// NCCL's estimates always prefer ring/ll, which is the fastest only while small.
int run(ncclFunc_t function, size_t floats) {
  std::array<float, 7 * kProtocols> costs;
  costs.fill(-1);
  costs[kRingLl] = 1;
  costs[kRingSimple] = 2;
  if (function == ncclFuncAllReduce) costs[kTreeSimple] = 3;
  int channels = 0;
  tuner->getCollInfo(tunerContext, function, 4 * floats, 1, reinterpret_cast<float**>(costs.data()), 7, kProtocols, 0,
                     &channels);
  std::ranges::replace(costs, -1.0F, 9.0F);
  const auto method = std::ranges::min_element(costs) - costs.begin();
  const double kilobytes = static_cast<double>(floats) / 256;
  fakecuda::advanceClock(method == kRingLl ? 10 * ranks + 8 * kilobytes
                                           : (method == kTreeSimple ? 20 : 40) * ranks + kilobytes);
  return 0;
}

template <typename T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return give(version, 23007); }
int ncclGetUniqueId(void* /*id*/) { return 0; }
const char* ncclGetErrorString(int /*result*/) { return "remote process exited"; }
const char* ncclGetLastError(void* /*comm*/) { return "a cable was pulled\n"; }
int ncclCommGetAsyncError(void* /*comm*/, int* state) { return give(state, 0); }
int ncclCommDestroy(void* /*comm*/) { return tuner->finalize(tunerContext); }

int ncclCommInitRank(void** comm, int count, std::array<char, 128> /*id*/, int rank) {
  if (variable("NCCL_TUNER_PLUGIN") != "STATIC_PLUGIN") return ncclInvalidUsage;
  tuner = static_cast<const ncclTuner_v5_t*>(dlsym(RTLD_DEFAULT, "ncclTunerPlugin_v5"));
  ownRank = rank;
  ranks = count;
  *comm = &ranks;
  ncclNvlDomainInfo_v5_t domains{count, 1, 1};
  return tuner->init(&tunerContext, 0, count, count, nullptr, &domains, nullptr);
}

int ncclBroadcast(const void*, void*, size_t count, int, int, void*, void*) { return run(ncclFuncBroadcast, count); }
int ncclReduce(const void*, void*, size_t count, int, int, int, void*, void*) { return run(ncclFuncReduce, count); }
int ncclAllReduce(const void*, void*, size_t count, int, int, void*, void*) { return run(ncclFuncAllReduce, count); }
int ncclReduceScatter(const void*, void*, size_t count, int, int, void*, void*) {
  return run(ncclFuncReduceScatter, count * ranks);
}

int ncclAllGather(const void*, void*, size_t count, int, void*, void*) {
  const std::string_view fault = ownRank == 1 ? variable("FAKE_FAULT") : "";
  if (fault == "crash") std::raise(SIGKILL);
  if (fault == "hang") sleep(100);
  return fault == "fail" ? ncclRemoteError : run(ncclFuncAllGather, count * ranks);
}

int ncclGroupStart() { return 0; }
int ncclGroupEnd() { return 0; }
int ncclRecv(void*, size_t, int, int, void*, void*) { return 0; }
int ncclSend(void*, size_t count, int, int, void*, void*) {
  fakecuda::advanceClock((variable("NCCL_P2P_NET_CHUNKSIZE") == "524288" ? 10 : 20) + static_cast<double>(count) / 256);
  return 0;
}
}
