// NCCL's tuner plugin interface, v2 to v6. A plugin exports one table for each version, as `ncclTunerPlugin_vN`.
#pragma once

#include "nccl/common.h"

// The functions that NCCL asks a tuner about. It has others, with higher numbers.
enum ncclFunc_t : int {
  ncclFuncBroadcast = 0,
  ncclFuncReduce = 1,
  ncclFuncAllGather = 2,
  ncclFuncReduceScatter = 3,
  ncclFuncAllReduce = 4,
};

inline constexpr float NCCL_ALGO_PROTO_IGNORE = -1;  // the cost of what NCCL cannot run

// A domain is a host, or the hosts that NVLink joins.
struct ncclNvlDomainInfo_v5_t {
  int nNvlDomains;
  int minRanksPerNvlDomain;
  int maxRanksPerNvlDomain;
};
using ncclNvlDomainInfo_v6_t = ncclNvlDomainInfo_v5_t;

// The inputs of NCCL's cost model, which `init` may change.
struct ncclTunerConstants_v5_t {
  double baseLatencies[7][3];   // by algorithm and protocol
  double hwLatencies[3][7][3];  // the same, for NVLink, PCI and the network
  double llMaxBws[4][3];        // this and the rest: by GPU generation, and for one, two or more nodes
  double perChMaxRingLL128Bws[4][3];
  double perChMaxTreeLL128Bws[4][3];
  double perChMaxTreeBws[4][3];
  double perChMaxNVLSTreeBws[4][3];
};
using ncclTunerConstants_v6_t = ncclTunerConstants_v5_t;

// Each communicator gets a context of its own. What getCollInfo leaves unwritten stays NCCL's choice.
struct ncclTuner_v2_t {
  const char* name;
  ncclResult_t (*init)(size_t ranks, size_t nodes, ncclDebugLogger_t logger, void** context);
  ncclResult_t (*getCollInfo)(void* context, ncclFunc_t function, size_t bytes, int hasCollNet, int hasNvls,
                              int pipelined, int* algorithm, int* protocol, int* channels);
  ncclResult_t (*destroy)(void* context);
};

// Whatever its type says, `costs` is a flat float[algorithms][protocols] of microseconds. The lowest that is not
// negative wins, and the first of equals.
struct ncclTuner_v3_t {
  const char* name;
  ncclResult_t (*init)(size_t ranks, size_t nodes, ncclDebugLogger_t logger, void** context);
  ncclResult_t (*getCollInfo)(void* context, ncclFunc_t function, size_t bytes, int pipelined, float** costs,
                              int algorithms, int protocols, int* channels);
  ncclResult_t (*destroy)(void* context);
};

// Adds whether this rank's buffers are registered.
struct ncclTuner_v4_t {
  const char* name;
  ncclResult_t (*init)(size_t ranks, size_t nodes, ncclDebugLogger_t logger, void** context);
  ncclResult_t (*getCollInfo)(void* context, ncclFunc_t function, size_t bytes, int pipelined, float** costs,
                              int algorithms, int protocols, int registered, int* channels);
  ncclResult_t (*destroy)(void* context);
};

// Adds the NVLink domains and the constants.
struct ncclTuner_v5_t {
  const char* name;
  ncclResult_t (*init)(void** context, uint64_t commId, size_t ranks, size_t nodes, ncclDebugLogger_t logger,
                       ncclNvlDomainInfo_v5_t* domains, ncclTunerConstants_v5_t* constants);
  ncclResult_t (*getCollInfo)(void* context, ncclFunc_t function, size_t bytes, int pipelined, float** costs,
                              int algorithms, int protocols, int registered, int* channels);
  ncclResult_t (*finalize)(void* context);
};

// Adds getChunkSize, which may be null.
struct ncclTuner_v6_t {
  const char* name;
  ncclResult_t (*init)(void** context, uint64_t commId, size_t ranks, size_t nodes, ncclDebugLogger_t logger,
                       ncclNvlDomainInfo_v6_t* domains, ncclTunerConstants_v6_t* constants);
  ncclResult_t (*getCollInfo)(void* context, ncclFunc_t function, size_t bytes, int pipelined, float** costs,
                              int algorithms, int protocols, int registered, int* channels);
  ncclResult_t (*finalize)(void* context);
  ncclResult_t (*getChunkSize)(void* context, ncclFunc_t function, size_t bytes, int algorithm, int protocol,
                               int channels, size_t* chunkBytes);
};

// The layouts on 64-bit Linux, as NCCL's own builds have them.
// clang-format off
#define AT(field, offset, bytes) NCCL_ABI_FIELD(T, field, offset, bytes)
namespace nccl_abi_layout {

template <class T>
constexpr bool kTuner =
    AT(name, 0, 8) && AT(init, 8, 8) && AT(getCollInfo, 16, 8);

template <class T>
constexpr bool kTuner2 =
    kTuner<T> && AT(destroy, 24, 8);

template <class T>
constexpr bool kTuner5 =
    kTuner<T> && AT(finalize, 24, 8);

template <class T>
constexpr bool kTuner6 =
    kTuner5<T> && AT(getChunkSize, 32, 8);

static_assert(kTuner2<ncclTuner_v2_t> && sizeof(ncclTuner_v2_t) == 32);
static_assert(kTuner2<ncclTuner_v3_t> && sizeof(ncclTuner_v3_t) == 32);
static_assert(kTuner2<ncclTuner_v4_t> && sizeof(ncclTuner_v4_t) == 32);
static_assert(kTuner5<ncclTuner_v5_t> && sizeof(ncclTuner_v5_t) == 32);
static_assert(kTuner6<ncclTuner_v6_t> && sizeof(ncclTuner_v6_t) == 40);

template <class T>
constexpr bool kDomains =
    AT(nNvlDomains, 0, 4) && AT(minRanksPerNvlDomain, 4, 4) && AT(maxRanksPerNvlDomain, 8, 4);

template <class T>
constexpr bool kConstants =
    AT(baseLatencies, 0, 168) && AT(hwLatencies, 168, 504) && AT(llMaxBws, 672, 96) &&
    AT(perChMaxRingLL128Bws, 768, 96) && AT(perChMaxTreeLL128Bws, 864, 96) && AT(perChMaxTreeBws, 960, 96) &&
    AT(perChMaxNVLSTreeBws, 1056, 96);

static_assert(kDomains<ncclNvlDomainInfo_v5_t> && sizeof(ncclNvlDomainInfo_v5_t) == 12);
static_assert(kConstants<ncclTunerConstants_v5_t> && sizeof(ncclTunerConstants_v5_t) == 1152);

}  // namespace nccl_abi_layout
#undef AT
// clang-format on
