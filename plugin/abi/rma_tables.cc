// The exported RMA tables, and the offload engine's way to the same layer.
#include <nccl/rma.h>

#include <cstring>

#include "abi/net_calls.h"
#include "abi/rma_comm.h"

namespace braid::nccl {
namespace {

using rma::Operation;

// A listener owns its group until that is connected.
struct RmaListener {
  const void* context;
  std::unique_ptr<RmaComm> comm;
};
using RmaContext = std::shared_ptr<RmaComm::PluginContext>;

// A window's handle is its id, and this bit if it was registered for strict ordering.
constexpr uintptr_t kStrictWindow = uintptr_t{1} << 32;

RmaComm& rmaCommOf(void* group) {
  if (group == nullptr) throw Error(Fault::kUsage, "a call was made on a null connection");
  return *static_cast<RmaComm*>(group);
}

rma::WindowAddress placeOf(void* window, uint64_t offset) {
  return {static_cast<rma::WindowId>(reinterpret_cast<uintptr_t>(window)), offset};
}

// GIN promises no order among puts. But in a strict window a word may serve as a flag, and on one queue pair that
// works. To order the larger puts there too would cost a round trip for each of a mixture of experts' tokens.
Operation transferOf(Operation::Kind kind, void* to, uint64_t toOffset, void* from, uint64_t fromOffset, size_t size) {
  const bool mayBeFlag = size <= sizeof(uint64_t) && (reinterpret_cast<uintptr_t>(to) & kStrictWindow) != 0;
  return {kind, placeOf(to, toOffset), placeOf(from, fromOffset), size, /*inOrder=*/mayBeFlag};
}

// With a table that starts, NCCL gives every job that has windows two spinning threads, and moves collectives onto it.
// So it declines unless it is asked for, which NCCL takes quietly.
ncclResult_t initRma(void** context, uint64_t commId, ncclDebugLogger_t logger) {
  *context = nullptr;
  const ncclResult_t result = guarded([&] {
    useLogger(logger);
    if (!Settings::readForTuner(Environment::ofProcess()).oneSided) return;
    attach(logger, /*counted=*/false);
    *context = new RmaContext(std::make_shared<RmaComm::PluginContext>(trafficClassOf(commId)));
  });
  return result == ncclSuccess && *context == nullptr ? ncclInvalidUsage : result;
}

// NCCL makes a group for each device near the GPU. A TCP connection uses all interfaces, so there one is enough.
ncclResult_t rmaDevices(int* count) {
  return guarded([&] { *count = engine().hasRdma() ? engine().devices().physicalCount() : 1; });
}

// NCCL merges devices of one name, and drops those that the net table has fused, so these have names of their own. It
// refuses windows of several segments without DMA-BUF, though copies need none.
ncclResult_t rmaDeviceProperties(int device, ncclNetProperties_v12_t* properties) {
  const ncclResult_t result = getProperties(device, properties);
  if (result != ncclSuccess) return result;
  properties->name = const_cast<char*>(engine().devices().at(device).rmaName.c_str());
  properties->ptrSupport = NCCL_PTR_HOST | NCCL_PTR_CUDA | NCCL_PTR_DMABUF;
  properties->netDeviceType = NCCL_NET_DEVICE_GIN_PROXY;
  return ncclSuccess;
}

ncclResult_t rmaProperties(void* /*group*/, ncclRmaProperties_v16_t* properties) {
  properties->flushesAllPutsOnAnySignal = false;
  return ncclSuccess;
}

ncclResult_t listenRma(void* context, int device, void* handle, void** listener) {
  *listener = nullptr;
  return guarded([&] {
    if (context == nullptr) throw Error(Fault::kUsage, "init must succeed before any other call");
    auto comm = std::make_unique<RmaComm>(engine(), device, *static_cast<RmaContext*>(context));
    std::ranges::copy(comm->handle(), static_cast<std::byte*>(handle));
    *listener = new RmaListener{context, std::move(comm)};
  });
}

// Host RMA passes the net table's context here, and GIN the one that it has listened with.
ncclResult_t connectRma17(void* context, void** handles, int ranks, int rank, void* listener, void** group,
                          volatile uint32_t* abortFlag) {
  *group = nullptr;
  return guarded([&] {
    RmaListener own = listener != nullptr ? std::move(*static_cast<RmaListener*>(listener)) : RmaListener{};
    if (rank < 0 || rank >= ranks)
      throw Error(Fault::kUsage, "there is no rank {}; give one from 0 to {}", rank, ranks - 1);
    std::vector<rma::GroupHandle> all(ranks);
    for (int peer = 0; peer < ranks; ++peer) std::memcpy(all[peer].data(), handles[peer], all[peer].size());
    rmaCommOf(own.comm.get()).connect(all, rank, /*isHostRma=*/context != own.context, abortFlag);
    *group = own.comm.release();
  });
}

ncclResult_t connectRma14(void* context, void** handles, int ranks, int rank, void* listener, void** group) {
  return connectRma17(context, handles, ranks, rank, listener, group, nullptr);
}

template <typename T>
ncclResult_t destroy(void* object) {
  return guarded([&] { delete static_cast<T*>(object); });
}

template <typename Config>
ncclResult_t createContext(void* group, Config* /*config*/, void** contexts) {
  *contexts = group;
  return ncclSuccess;
}

// NCCL goes on to free the sources of inline values, and deregisters them only afterwards.
ncclResult_t destroyContext(void* contexts) {
  return guarded([&] { rmaCommOf(contexts).awaitSent(); });
}

// A kernel may aim a signal at any window.
ncclResult_t regMrSymDmaBuf(void* group, void* data, size_t size, int type, uint64_t offset, int fd, uint64_t flags,
                            void** window) {
  *window = nullptr;
  return guarded([&] {
    const auto signals = (flags & NCCL_NET_MR_FLAG_SIGNAL_NEVER_RESET) != 0 ? rma::WindowMemory::kSignalsNeverReset
                                                                            : rma::WindowMemory::kSignals;
    const uintptr_t id =
        rmaCommOf(group).addWindow({static_cast<std::byte*>(data), size, type != NCCL_PTR_HOST, fd, offset, signals});
    *window = reinterpret_cast<void*>(id | ((flags & NCCL_NET_MR_FLAG_FORCE_SO) != 0 ? kStrictWindow : 0));
  });
}

ncclResult_t regMrSym(void* group, void* data, size_t size, int type, uint64_t flags, void** window) {
  return regMrSymDmaBuf(group, data, size, type, 0, -1, flags, window);
}

ncclResult_t deregMrSym(void* group, void* window) {
  return guarded([&] { rmaCommOf(group).removeWindow(placeOf(window, 0).window); });
}

// The one hint says that more requests follow. Requests wait for the next progress anyway.
template <Operation::Kind Kind, typename... Hints>
ncclResult_t transfer(void* contexts, int /*context*/, uint64_t fromOffset, void* from, size_t size, uint64_t toOffset,
                      void* to, uint32_t rank, Hints... /*hints*/, void** request) {
  *request = nullptr;
  return guarded(
      [&] { *request = rmaCommOf(contexts).post(rank, transferOf(Kind, to, toOffset, from, fromOffset, size), {}); });
}

template <typename... Hints>
ncclResult_t putSignal(void* contexts, int /*context*/, uint64_t fromOffset, void* from, size_t size, uint64_t toOffset,
                       void* to, uint32_t rank, uint64_t signalOffset, void* signals, uint64_t value,
                       uint32_t operation, bool /*isStrong*/, Hints... /*hints*/, void** request) {
  *request = nullptr;
  return guarded([&] {
    if (operation != NCCL_NET_SIGNAL_OP_INC && operation != NCCL_NET_SIGNAL_OP_ADD)
      throw Error(Fault::kUsage, "a signal has the operation {}; Braid knows only increment and add", operation);
    const Operation put = transferOf(Operation::kPut, to, toOffset, from, fromOffset, size);
    const Operation signal{.kind = Operation::kAdd,
                           .to = placeOf(signals, signalOffset),
                           .value = operation == NCCL_NET_SIGNAL_OP_INC ? 1 : value};
    *request = rmaCommOf(contexts).post(rank, size != 0 ? std::optional(put) : std::nullopt, signal);
  });
}

// A get is complete only when the GPU sees its bytes.
ncclResult_t flushGets(void* /*contexts*/, int /*context*/, void* /*window*/, uint32_t /*rank*/, void** request) {
  *request = nullptr;
  return ncclSuccess;
}

ncclResult_t testRma(void* group, void* request, int* done) {
  *done = 0;
  return guarded([&] { *done = rmaCommOf(group).test(request) ? 1 : 0; });
}

ncclResult_t rmaProgress(void* contexts) {
  return guarded([&] { rmaCommOf(contexts).progress(); });
}

ncclResult_t queryLastError(void* contexts, bool* hasError) {
  return guarded([&] { *hasError = rmaCommOf(contexts).hasFailed(); });
}

template <int Version, typename Table, typename... Hints>
constexpr Table makeRmaTable() {
  Table table{};
  table.name = "Braid";
  table.init = initRma;
  table.finalize = destroy<RmaContext>;
  table.devices = rmaDevices;
  table.getProperties = rmaDeviceProperties;
  table.listen = listenRma;
  table.closeListen = destroy<RmaListener>;
  table.closeColl = destroy<RmaComm>;
  table.createContext = createContext;
  table.destroyContext = destroyContext;
  table.regMrSym = regMrSym;
  table.regMrSymDmaBuf = regMrSymDmaBuf;
  table.deregMrSym = deregMrSym;
  table.iput = transfer<Operation::kPut, Hints...>;
  table.iget = transfer<Operation::kGet, Hints...>;
  table.iputSignal = putSignal<Hints...>;
  table.iflush = flushGets;
  table.test = testRma;
  table.rmaProgress = rmaProgress;
  table.queryLastError = queryLastError;
  if constexpr (Version >= 16) table.getRmaProperties = rmaProperties;
  if constexpr (Version >= 17) {
    table.connect = connectRma17;
  } else {
    table.connect = connectRma14;
  }
  return table;
}

rma::OneSided* openOneSided(const int* devices, size_t count) {
  rma::OneSided* opened = nullptr;
  guarded([&] { opened = new rma::Group(engine(), {devices, devices + count}); });
  return opened;
}

}  // namespace
}  // namespace braid::nccl

// The linker's version script decides which of these are exported.
#pragma GCC visibility push(default)
extern "C" {
constinit ncclRma_v14_t ncclRmaPlugin_v14 = braid::nccl::makeRmaTable<14, ncclRma_v14_t>();
// Meta's NCCLX reads one more call at the end of v15, which may be null.
constinit std::pair<ncclRma_v15_t, void*> ncclRmaPlugin_v15{braid::nccl::makeRmaTable<15, ncclRma_v15_t, uint32_t>(),
                                                            nullptr};
constinit ncclRma_v16_t ncclRmaPlugin_v16 = braid::nccl::makeRmaTable<16, ncclRma_v16_t, uint32_t>();
constinit ncclRma_v17_t ncclRmaPlugin_v17 = braid::nccl::makeRmaTable<17, ncclRma_v17_t, uint32_t>();
constinit braid::rma::OneSidedTable braidOneSided_v1{braid::nccl::openOneSided};
}
#pragma GCC visibility pop
