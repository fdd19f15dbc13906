// The network events that NCCL's profiler plugins know. Only values and layouts are NCCL's.
#pragma once

#include <nccl/common.h>

// The callback's `type`.
inline constexpr int ncclProfilerNetEventStart = 0;
inline constexpr int ncclProfilerNetEventStop = 1;

// Its `pluginId` is one of these, with the version of the description in the low 16 bits.
inline constexpr int64_t NCCL_PROFILER_NET_TYPE_IB = 1 << 16;
inline constexpr int64_t NCCL_PROFILER_NET_TYPE_SOCK = 2 << 16;

inline constexpr uint8_t ncclProfileQp = 1;
inline constexpr uint8_t ncclProfileSocket = 1;

struct ncclProfilerNetIbDescr_v1_t {
  uint8_t type;
  struct {
    int device;
    uint64_t wr_id;
    int opcode;
    int qpNum;
    size_t length;
  } qp;
};

struct ncclProfilerNetSockDescr_v1_t {
  uint8_t type;
  struct {
    int fd;
    int op;  // 0 sends, 1 receives
    size_t length;
  } sock;
};

static_assert(sizeof(ncclProfilerNetIbDescr_v1_t) == 40 && NCCL_ABI_FIELD(ncclProfilerNetIbDescr_v1_t, qp, 8, 32));
static_assert(sizeof(ncclProfilerNetSockDescr_v1_t) == 24 &&
              NCCL_ABI_FIELD(ncclProfilerNetSockDescr_v1_t, sock, 8, 16));
