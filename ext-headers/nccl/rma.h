// NCCL's RMA plugin interface, v14 to v17, which serves GIN's proxy and host RMA. A plugin exports one table for each
// version, as `ncclRmaPlugin_vN`.
#pragma once

#include "nccl/net.h"

// What a signal does to its word.
inline constexpr uint32_t NCCL_NET_SIGNAL_OP_INC = 1;  // adds 1, whatever the value says
inline constexpr uint32_t NCCL_NET_SIGNAL_OP_ADD = 2;

// Flags of a registration.
inline constexpr uint64_t NCCL_NET_MR_FLAG_FORCE_SO = 1;
inline constexpr uint64_t NCCL_NET_MR_FLAG_SIGNAL_NEVER_RESET = 2;

struct ncclRmaConfig_v14_t {
  int nContexts;
  int trafficClass;
  int rankStride;
};

// Lists the peers that will be used.
struct ncclRmaConfig_v17_t {
  int nContexts;
  int trafficClass;
  int* peerArray;
  int peerArrayCount;
};

struct ncclRmaProperties_v16_t {
  bool flushesAllPutsOnAnySignal;
};

// The calls that more than one version has. A window's handle names the peer's window too.
namespace nccl_rma {

using Init = ncclResult_t (*)(void** context, uint64_t commId, ncclDebugLogger_t logger);
using Devices = ncclResult_t (*)(int* count);
using GetRmaProperties = ncclResult_t (*)(void* group, ncclRmaProperties_v16_t* properties);
using GetProperties = ncclResult_t (*)(int device, ncclNetProperties_v12_t* properties);
using Listen = ncclResult_t (*)(void* context, int device, void* handle, void** listener);
template <class... AbortFlag>
using Connect = ncclResult_t (*)(void* context, void** handles, int ranks, int rank, void* listener, void** group,
                                 AbortFlag...);
template <class Config>
using CreateContext = ncclResult_t (*)(void* group, Config* config, void** contexts);
using RegMr = ncclResult_t (*)(void* group, void* data, size_t size, int type, uint64_t flags, void** window);
using RegMrDmaBuf = ncclResult_t (*)(void* group, void* data, size_t size, int type, uint64_t offset, int fd,
                                     uint64_t flags, void** window);
using DeregMr = ncclResult_t (*)(void* group, void* window);
using Unary = ncclResult_t (*)(void* object);
using Flush = ncclResult_t (*)(void* contexts, int context, void* window, uint32_t rank, void** request);
using Test = ncclResult_t (*)(void* group, void* request, int* done);
using QueryLastError = ncclResult_t (*)(void* contexts, bool* hasError);

// From v15 a word of hints comes before the request.
template <class... Hints>
using Transfer = ncclResult_t (*)(void* contexts, int context, uint64_t fromOffset, void* from, size_t size,
                                  uint64_t toOffset, void* to, uint32_t rank, Hints..., void** request);
template <class... Hints>
using PutSignal = ncclResult_t (*)(void* contexts, int context, uint64_t fromOffset, void* from, size_t size,
                                   uint64_t toOffset, void* to, uint32_t rank, uint64_t signalOffset, void* signals,
                                   uint64_t value, uint32_t operation, bool isStrong, Hints..., void** request);

template <class... Hints>
struct TableFrom14 {
  const char* name;
  Init init;
  Devices devices;
  GetProperties getProperties;
  Listen listen;
  Connect<> connect;
  CreateContext<ncclRmaConfig_v14_t> createContext;
  RegMr regMrSym;
  RegMrDmaBuf regMrSymDmaBuf;
  DeregMr deregMrSym;
  Unary destroyContext, closeColl, closeListen;
  Transfer<Hints...> iput;
  PutSignal<Hints...> iputSignal;
  Transfer<Hints...> iget;
  Flush iflush;
  Test test;
  Unary rmaProgress;
  QueryLastError queryLastError;
  Unary finalize;
};

template <class Config, class... AbortFlag>
struct TableFrom16 {
  const char* name;
  Init init;
  Devices devices;
  GetRmaProperties getRmaProperties;
  GetProperties getProperties;
  Listen listen;
  Connect<AbortFlag...> connect;
  CreateContext<Config> createContext;
  RegMr regMrSym;
  RegMrDmaBuf regMrSymDmaBuf;
  DeregMr deregMrSym;
  Unary destroyContext, closeColl, closeListen;
  Transfer<uint32_t> iput;
  PutSignal<uint32_t> iputSignal;
  Transfer<uint32_t> iget;
  Flush iflush;
  Test test;
  Unary rmaProgress;
  QueryLastError queryLastError;
  Unary finalize;
};

}  // namespace nccl_rma

using ncclRma_v14_t = nccl_rma::TableFrom14<>;
using ncclRma_v15_t = nccl_rma::TableFrom14<uint32_t>;
using ncclRma_v16_t = nccl_rma::TableFrom16<ncclRmaConfig_v14_t>;
using ncclRma_v17_t = nccl_rma::TableFrom16<ncclRmaConfig_v17_t, volatile uint32_t*>;

// The layouts on 64-bit Linux, as NCCL's own builds have them.
// clang-format off
#define AT(field, offset, bytes) NCCL_ABI_FIELD(T, field, offset, bytes)
namespace nccl_abi_layout {

// From v16, getRmaProperties moves all that follows it.
template <class T, size_t Shift>
constexpr bool kRma =
    AT(name, 0, 8) && AT(init, 8, 8) && AT(devices, 16, 8) && AT(getProperties, 24 + Shift, 8) &&
    AT(listen, 32 + Shift, 8) && AT(connect, 40 + Shift, 8) && AT(createContext, 48 + Shift, 8) &&
    AT(regMrSym, 56 + Shift, 8) && AT(regMrSymDmaBuf, 64 + Shift, 8) && AT(deregMrSym, 72 + Shift, 8) &&
    AT(destroyContext, 80 + Shift, 8) && AT(closeColl, 88 + Shift, 8) && AT(closeListen, 96 + Shift, 8) &&
    AT(iput, 104 + Shift, 8) && AT(iputSignal, 112 + Shift, 8) && AT(iget, 120 + Shift, 8) &&
    AT(iflush, 128 + Shift, 8) && AT(test, 136 + Shift, 8) && AT(rmaProgress, 144 + Shift, 8) &&
    AT(queryLastError, 152 + Shift, 8) && AT(finalize, 160 + Shift, 8) && sizeof(T) == 168 + Shift;

static_assert(kRma<ncclRma_v14_t, 0> && kRma<ncclRma_v15_t, 0> && kRma<ncclRma_v16_t, 8> && kRma<ncclRma_v17_t, 8>);
static_assert(sizeof(ncclRmaConfig_v14_t) == 12 && sizeof(ncclRmaConfig_v17_t) == 24);

}  // namespace nccl_abi_layout
#undef AT
// clang-format on
