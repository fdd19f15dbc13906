// Stands in for libnccl under `braid tune` and `braid check`. Each collective advances the fake GPU's clock, and only
// integers really move, through the net plugin. On that plugin, times of 64 KiB and more are FAKE_NET_TIME percent,
// and others FAKE_SMALL_NET_TIME. FAKE_FAULT=fail, crash or hang makes rank 1 do that in its first all-gather, and
// `corrupt` spoils one word of its sums by tree.
#include <dlfcn.h>
#include <nccl/tuner.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "net_exchange.h"

namespace {

using fakenccl::NetExchange;

constexpr int kUint32 = 3;
constexpr int kProtocols = 3;
constexpr int kTreeSimple = 2;
constexpr int kRingLl = 3;
constexpr int kRingSimple = 5;

const ncclTuner_v5_t* tuner = nullptr;
void* tunerContext = nullptr;
int ownRank = 0;
int ranks = 0;
int registrations = 0;
NetExchange* network = nullptr;  // it lives as long as the process
std::vector<NetExchange::Transfer> grouped;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void spend(double microseconds, size_t elements) {
  const char* const share = elements >= 16384 ? "FAKE_NET_TIME" : "FAKE_SMALL_NET_TIME";
  const auto percent = braid::parseInteger(network != nullptr ? variable(share) : "");
  fakecuda::advanceClock(microseconds * static_cast<double>(percent.value_or(100)) / 100);
}

// NCCL's estimates always prefer ring/ll, which is the fastest only while small.
ptrdiff_t runMethod(ncclFunc_t function, size_t floats) {
  std::array<float, 7 * kProtocols> costs;
  costs.fill(-1);
  costs[kRingLl] = 1;
  costs[kRingSimple] = 2;
  if (function == ncclFuncAllReduce) costs[kTreeSimple] = 3;
  int channels = 0;
  if (tuner != nullptr) {
    tuner->getCollInfo(tunerContext, function, 4 * floats, 1, reinterpret_cast<float**>(costs.data()), 7, kProtocols, 0,
                       &channels);
  }
  std::ranges::replace(costs, -1.0F, 9.0F);
  const auto method = std::ranges::min_element(costs) - costs.begin();
  const double kilobytes = static_cast<double>(floats) / 256;
  spend(method == kRingLl ? 10 * ranks + 8 * kilobytes : (method == kTreeSimple ? 20 : 40) * ranks + kilobytes, floats);
  return method;
}

int run(ncclFunc_t function, size_t floats) {
  runMethod(function, floats);
  return 0;
}

void sumOverNetwork(void* input, uint32_t* output, size_t count) {
  std::vector<uint32_t> all(count * ranks);
  std::vector<NetExchange::Transfer> transfers;
  for (int peer = 0; peer < ranks; ++peer) {
    transfers.push_back({true, input, 4 * count, peer});
    transfers.push_back({false, &all[peer * count], 4 * count, peer});
  }
  network->run(transfers);
  std::fill_n(output, count, 0);
  for (size_t i = 0; i < all.size(); ++i) output[i % count] += all[i];
}

template <typename T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return give(version, 23007); }
int ncclGetUniqueId(char* id) { return std::snprintf(id, 128, "%d", getpid()) < 0 ? ncclSystemError : 0; }
const char* ncclGetErrorString(int /*result*/) { return "remote process exited"; }
const char* ncclGetLastError(void* /*comm*/) { return "a cable was pulled\n"; }
int ncclCommGetAsyncError(void* /*comm*/, int* state) { return give(state, 0); }

int ncclCommDestroy(void* /*comm*/) {
  fakecuda::require(registrations == 0, "a communicator is destroyed with registered buffers");
  return tuner != nullptr ? tuner->finalize(tunerContext) : 0;
}

int ncclCommRegister(void* /*comm*/, void* buffer, size_t /*bytes*/, void** handle) {
  ++registrations;
  return give(handle, buffer);
}

int ncclCommDeregister(void* /*comm*/, void* /*handle*/) { return give(&registrations, registrations - 1); }

int ncclCommInitRank(void** comm, int count, std::array<char, 128> id, int rank) {
  ownRank = rank;
  ranks = count;
  *comm = &ranks;
  if (const std::string plugin(variable("NCCL_NET_PLUGIN")); !plugin.empty())
    network = new NetExchange(plugin, id.data(), rank, count);
  if (variable("NCCL_TUNER_PLUGIN") != "STATIC_PLUGIN") return 0;
  tuner = static_cast<const ncclTuner_v5_t*>(dlsym(RTLD_DEFAULT, "ncclTunerPlugin_v5"));
  ncclNvlDomainInfo_v5_t domains{count, 1, 1};
  return tuner->init(&tunerContext, 0, count, count, nullptr, &domains, nullptr);
}

int ncclBroadcast(const void*, void*, size_t count, int, int, void*, void*) { return run(ncclFuncBroadcast, count); }
int ncclReduce(const void*, void*, size_t count, int, int, int, void*, void*) { return run(ncclFuncReduce, count); }

int ncclAllReduce(void* input, uint32_t* output, size_t count, int type, int, void*, void*) {
  const ptrdiff_t method = runMethod(ncclFuncAllReduce, count);
  if (type == kUint32) sumOverNetwork(input, output, count);
  if (method == kTreeSimple && ownRank == 1 && variable("FAKE_FAULT") == "corrupt") ++output[count / 2];
  return 0;
}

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

int ncclGroupEnd() {
  if (!grouped.empty()) network->run(std::exchange(grouped, {}));
  return 0;
}

int ncclRecv(void* data, size_t count, int type, int peer, void*, void*) {
  if (type == kUint32) grouped.push_back({false, data, 4 * count, peer});
  return 0;
}

int ncclSend(void* data, size_t count, int type, int peer, void*, void*) {
  if (type == kUint32) grouped.push_back({true, data, 4 * count, peer});
  spend((variable("NCCL_P2P_NET_CHUNKSIZE") == "524288" ? 10 : 20) + static_cast<double>(count) / 256, count * ranks);
  return 0;
}
}
