// NCCL's network plugin interface, v8 to v12. A plugin exports one table for each version, as `ncclNetPlugin_vN`.
#pragma once

#include "nccl/common.h"

inline constexpr size_t NCCL_NET_HANDLE_MAXSIZE = 128;  // bytes that `listen` may fill
inline constexpr int NCCL_NET_MAX_REQUESTS = 32;        // for a receive comm; times maxRecvs for a send comm
inline constexpr size_t NCCL_MAX_NET_SIZE_BYTES = size_t{1} << 40;  // the most that maxP2pBytes may claim

// Kinds of memory: bits of `ptrSupport`, and the `type` of a registration.
inline constexpr int NCCL_PTR_HOST = 0x1;
inline constexpr int NCCL_PTR_CUDA = 0x2;
inline constexpr int NCCL_PTR_DMABUF = 0x4;

// From v9, `*request` holds this on entry to `irecv` when NCCL will learn of the data by polling the buffer.
inline constexpr uintptr_t NCCL_NET_OPTIONAL_RECV_COMPLETION = 0x1;

inline constexpr int NCCL_NET_TRAFFIC_CLASS_UNDEF = -1;
inline constexpr int16_t NCCL_NET_ID_UNDEF = -1;  // railId and planeId
inline constexpr int NCCL_NET_MAX_DEVS_PER_NIC_V9 = 4;
inline constexpr int NCCL_NET_MAX_DEVS_PER_NIC_V12 = 8;

// Who drives the device. Plugins that the CPU drives report this type, with version 0, and never touch a device handle.
// An RMA table reports the second.
enum ncclNetDeviceType : int { NCCL_NET_DEVICE_HOST = 0, NCCL_NET_DEVICE_GIN_PROXY = 2 };

struct ncclNetDeviceHandle_v8_t;
using ncclNetDeviceHandle_v9_t = ncclNetDeviceHandle_v8_t;
using ncclNetDeviceHandle_v10_t = ncclNetDeviceHandle_v8_t;
using ncclNetDeviceHandle_v11_t = ncclNetDeviceHandle_v8_t;
using ncclNetDeviceHandle_v12_t = ncclNetDeviceHandle_v8_t;

// The physical devices that make up a fused one.
struct ncclNetVDeviceProps_v9_t {
  int ndevs;
  int devs[NCCL_NET_MAX_DEVS_PER_NIC_V9];
};
using ncclNetVDeviceProps_v10_t = ncclNetVDeviceProps_v9_t;
using ncclNetVDeviceProps_v11_t = ncclNetVDeviceProps_v9_t;

struct ncclNetVDeviceProps_v12_t {
  int ndevs;
  int devs[NCCL_NET_MAX_DEVS_PER_NIC_V12];
};

struct ncclNetCommConfig_v10_t {
  int trafficClass;
};
using ncclNetCommConfig_v11_t = ncclNetCommConfig_v10_t;
using ncclNetCommConfig_v12_t = ncclNetCommConfig_v10_t;

// NCCL's forecast of its traffic in one direction; -1 where it has none.
struct ncclNetCommAttr_v11_t {
  int32_t maxConcurrentPeers;
  int32_t minConcurrentPeers;
  int32_t maxFlowsPerPeer;
  int32_t minFlowsPerPeer;
};
using ncclNetCommAttr_v12_t = ncclNetCommAttr_v11_t;

struct ncclNetAttr_v11_t {
  ncclNetCommAttr_v11_t sendCommAttr;
  ncclNetCommAttr_v11_t recvCommAttr;
  uint32_t op;  // this and the next two are bit masks
  uint32_t algo;
  uint32_t proto;
};
using ncclNetAttr_v12_t = ncclNetAttr_v11_t;

struct ncclNetProperties_v8_t {
  char* name;      // devices with equal names are one device to NCCL
  char* pciPath;   // resolved sysfs path, or null
  uint64_t guid;   // devices with equal guid and port share their bandwidth
  int ptrSupport;  // NCCL_PTR_* bits
  int regIsGlobal;
  int speed;  // Mbit/s
  int port;
  float latency;  // microseconds
  int maxComms;
  int maxRecvs;  // the most buffers in one irecv
  ncclNetDeviceType netDeviceType;
  int netDeviceVersion;
};

struct ncclNetProperties_v9_t {
  char* name;
  char* pciPath;
  uint64_t guid;
  int ptrSupport;
  int regIsGlobal;
  int forceFlush;
  int speed;
  int port;
  float latency;
  int maxComms;
  int maxRecvs;
  ncclNetDeviceType netDeviceType;
  int netDeviceVersion;
  ncclNetVDeviceProps_v9_t vProps;
  size_t maxP2pBytes;
  size_t maxCollBytes;
};
using ncclNetProperties_v10_t = ncclNetProperties_v9_t;

struct ncclNetProperties_v11_t {
  char* name;
  char* pciPath;
  uint64_t guid;
  int ptrSupport;
  int regIsGlobal;
  int forceFlush;
  int speed;
  int port;
  float latency;
  int maxComms;
  int maxRecvs;
  ncclNetDeviceType netDeviceType;
  int netDeviceVersion;
  ncclNetVDeviceProps_v11_t vProps;
  size_t maxP2pBytes;
  size_t maxCollBytes;
  int maxMultiRequestSize;
};

struct ncclNetProperties_v12_t {
  char* name;
  char* pciPath;
  uint64_t guid;
  int ptrSupport;
  int regIsGlobal;
  int forceFlush;
  int speed;
  int port;
  float latency;
  int maxComms;
  int maxRecvs;
  ncclNetDeviceType netDeviceType;
  int netDeviceVersion;
  ncclNetVDeviceProps_v12_t vProps;
  size_t maxP2pBytes;
  size_t maxCollBytes;
  int maxMultiRequestSize;
  int16_t railId;
  int16_t planeId;
};

// Only regMrDmaBuf, getDeviceMr, irecvConsumed, makeVDevice and setNetAttr may be null, in any version.
struct ncclNet_v8_t {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t logger);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int dev, ncclNetProperties_v8_t* props);
  ncclResult_t (*listen)(int dev, void* handle, void** listenComm);
  ncclResult_t (*connect)(int dev, void* handle, void** sendComm, ncclNetDeviceHandle_v8_t** devHandle);
  ncclResult_t (*accept)(void* listenComm, void** recvComm, ncclNetDeviceHandle_v8_t** devHandle);
  ncclResult_t (*regMr)(void* comm, void* data, size_t size, int type, void** mr);
  ncclResult_t (*regMrDmaBuf)(void* comm, void* data, size_t size, int type, uint64_t offset, int fd, void** mr);
  ncclResult_t (*deregMr)(void* comm, void* mr);
  ncclResult_t (*isend)(void* sendComm, void* data, int size, int tag, void* mr, void** request);
  ncclResult_t (*irecv)(void* recvComm, int n, void** data, int* sizes, int* tags, void** mrs, void** request);
  ncclResult_t (*iflush)(void* recvComm, int n, void** data, int* sizes, void** mrs, void** request);
  ncclResult_t (*test)(void* request, int* done, int* sizes);
  ncclResult_t (*closeSend)(void* sendComm);
  ncclResult_t (*closeRecv)(void* recvComm);
  ncclResult_t (*closeListen)(void* listenComm);
  ncclResult_t (*getDeviceMr)(void* comm, void* mr, void** deviceMr);
  ncclResult_t (*irecvConsumed)(void* recvComm, int n, void* request);
};

// Sizes of sends and receives widen to size_t, and devices can be fused.
struct ncclNet_v9_t {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t logger);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int dev, ncclNetProperties_v9_t* props);
  ncclResult_t (*listen)(int dev, void* handle, void** listenComm);
  ncclResult_t (*connect)(int dev, void* handle, void** sendComm, ncclNetDeviceHandle_v9_t** devHandle);
  ncclResult_t (*accept)(void* listenComm, void** recvComm, ncclNetDeviceHandle_v9_t** devHandle);
  ncclResult_t (*regMr)(void* comm, void* data, size_t size, int type, void** mr);
  ncclResult_t (*regMrDmaBuf)(void* comm, void* data, size_t size, int type, uint64_t offset, int fd, void** mr);
  ncclResult_t (*deregMr)(void* comm, void* mr);
  ncclResult_t (*isend)(void* sendComm, void* data, size_t size, int tag, void* mr, void** request);
  ncclResult_t (*irecv)(void* recvComm, int n, void** data, size_t* sizes, int* tags, void** mrs, void** request);
  ncclResult_t (*iflush)(void* recvComm, int n, void** data, int* sizes, void** mrs, void** request);
  ncclResult_t (*test)(void* request, int* done, int* sizes);
  ncclResult_t (*closeSend)(void* sendComm);
  ncclResult_t (*closeRecv)(void* recvComm);
  ncclResult_t (*closeListen)(void* listenComm);
  ncclResult_t (*getDeviceMr)(void* comm, void* mr, void** deviceMr);
  ncclResult_t (*irecvConsumed)(void* recvComm, int n, void* request);
  ncclResult_t (*makeVDevice)(int* dev, ncclNetVDeviceProps_v9_t* members);
};

// Adds the profiler and the traffic class.
struct ncclNet_v10_t {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t logger, ncclProfilerCallback_t profiler);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int dev, ncclNetProperties_v10_t* props);
  ncclResult_t (*listen)(int dev, void* handle, void** listenComm);
  ncclResult_t (*connect)(int dev, ncclNetCommConfig_v10_t* config, void* handle, void** sendComm,
                          ncclNetDeviceHandle_v10_t** devHandle);
  ncclResult_t (*accept)(void* listenComm, void** recvComm, ncclNetDeviceHandle_v10_t** devHandle);
  ncclResult_t (*regMr)(void* comm, void* data, size_t size, int type, void** mr);
  ncclResult_t (*regMrDmaBuf)(void* comm, void* data, size_t size, int type, uint64_t offset, int fd, void** mr);
  ncclResult_t (*deregMr)(void* comm, void* mr);
  ncclResult_t (*isend)(void* sendComm, void* data, size_t size, int tag, void* mr, void* event, void** request);
  ncclResult_t (*irecv)(void* recvComm, int n, void** data, size_t* sizes, int* tags, void** mrs, void** events,
                        void** request);
  ncclResult_t (*iflush)(void* recvComm, int n, void** data, int* sizes, void** mrs, void** request);
  ncclResult_t (*test)(void* request, int* done, int* sizes);
  ncclResult_t (*closeSend)(void* sendComm);
  ncclResult_t (*closeRecv)(void* recvComm);
  ncclResult_t (*closeListen)(void* listenComm);
  ncclResult_t (*getDeviceMr)(void* comm, void* mr, void** deviceMr);
  ncclResult_t (*irecvConsumed)(void* recvComm, int n, void* request);
  ncclResult_t (*makeVDevice)(int* dev, ncclNetVDeviceProps_v10_t* members);
};

// Each NCCL communicator gets a context of its own, from init to finalize.
struct ncclNet_v11_t {
  const char* name;
  ncclResult_t (*init)(void** context, uint64_t commId, ncclNetCommConfig_v11_t* config, ncclDebugLogger_t logger,
                       ncclProfilerCallback_t profiler);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int dev, ncclNetProperties_v11_t* props);
  ncclResult_t (*listen)(void* context, int dev, void* handle, void** listenComm);
  ncclResult_t (*connect)(void* context, int dev, void* handle, void** sendComm, ncclNetDeviceHandle_v11_t** devHandle);
  ncclResult_t (*accept)(void* listenComm, void** recvComm, ncclNetDeviceHandle_v11_t** devHandle);
  ncclResult_t (*regMr)(void* comm, void* data, size_t size, int type, void** mr);
  ncclResult_t (*regMrDmaBuf)(void* comm, void* data, size_t size, int type, uint64_t offset, int fd, void** mr);
  ncclResult_t (*deregMr)(void* comm, void* mr);
  ncclResult_t (*isend)(void* sendComm, void* data, size_t size, int tag, void* mr, void* event, void** request);
  ncclResult_t (*irecv)(void* recvComm, int n, void** data, size_t* sizes, int* tags, void** mrs, void** events,
                        void** request);
  ncclResult_t (*iflush)(void* recvComm, int n, void** data, int* sizes, void** mrs, void** request);
  ncclResult_t (*test)(void* request, int* done, int* sizes);
  ncclResult_t (*closeSend)(void* sendComm);
  ncclResult_t (*closeRecv)(void* recvComm);
  ncclResult_t (*closeListen)(void* listenComm);
  ncclResult_t (*getDeviceMr)(void* comm, void* mr, void** deviceMr);
  ncclResult_t (*irecvConsumed)(void* recvComm, int n, void* request);
  ncclResult_t (*makeVDevice)(int* dev, ncclNetVDeviceProps_v11_t* members);
  ncclResult_t (*finalize)(void* context);
  ncclResult_t (*setNetAttr)(void* context, ncclNetAttr_v11_t* attr);
};

// Differs from v11 only in the properties and in the size of a fused device.
struct ncclNet_v12_t {
  const char* name;
  ncclResult_t (*init)(void** context, uint64_t commId, ncclNetCommConfig_v12_t* config, ncclDebugLogger_t logger,
                       ncclProfilerCallback_t profiler);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int dev, ncclNetProperties_v12_t* props);
  ncclResult_t (*listen)(void* context, int dev, void* handle, void** listenComm);
  ncclResult_t (*connect)(void* context, int dev, void* handle, void** sendComm, ncclNetDeviceHandle_v12_t** devHandle);
  ncclResult_t (*accept)(void* listenComm, void** recvComm, ncclNetDeviceHandle_v12_t** devHandle);
  ncclResult_t (*regMr)(void* comm, void* data, size_t size, int type, void** mr);
  ncclResult_t (*regMrDmaBuf)(void* comm, void* data, size_t size, int type, uint64_t offset, int fd, void** mr);
  ncclResult_t (*deregMr)(void* comm, void* mr);
  ncclResult_t (*isend)(void* sendComm, void* data, size_t size, int tag, void* mr, void* event, void** request);
  ncclResult_t (*irecv)(void* recvComm, int n, void** data, size_t* sizes, int* tags, void** mrs, void** events,
                        void** request);
  ncclResult_t (*iflush)(void* recvComm, int n, void** data, int* sizes, void** mrs, void** request);
  ncclResult_t (*test)(void* request, int* done, int* sizes);
  ncclResult_t (*closeSend)(void* sendComm);
  ncclResult_t (*closeRecv)(void* recvComm);
  ncclResult_t (*closeListen)(void* listenComm);
  ncclResult_t (*getDeviceMr)(void* comm, void* mr, void** deviceMr);
  ncclResult_t (*irecvConsumed)(void* recvComm, int n, void* request);
  ncclResult_t (*makeVDevice)(int* dev, ncclNetVDeviceProps_v12_t* members);
  ncclResult_t (*finalize)(void* context);
  ncclResult_t (*setNetAttr)(void* context, ncclNetAttr_v12_t* attr);
};

// The layouts on 64-bit Linux, as NCCL's own builds have them.
// clang-format off
#define AT(field, offset, bytes) NCCL_ABI_FIELD(T, field, offset, bytes)
namespace nccl_abi_layout {

template <class T>
constexpr bool kTable8 =
    AT(name, 0, 8) && AT(init, 8, 8) && AT(devices, 16, 8) && AT(getProperties, 24, 8) && AT(listen, 32, 8) &&
    AT(connect, 40, 8) && AT(accept, 48, 8) && AT(regMr, 56, 8) && AT(regMrDmaBuf, 64, 8) && AT(deregMr, 72, 8) &&
    AT(isend, 80, 8) && AT(irecv, 88, 8) && AT(iflush, 96, 8) && AT(test, 104, 8) && AT(closeSend, 112, 8) &&
    AT(closeRecv, 120, 8) && AT(closeListen, 128, 8) && AT(getDeviceMr, 136, 8) && AT(irecvConsumed, 144, 8);

template <class T>
constexpr bool kTable9 =
    kTable8<T> && AT(makeVDevice, 152, 8);

template <class T>
constexpr bool kTable11 =
    kTable9<T> && AT(finalize, 160, 8) && AT(setNetAttr, 168, 8);

static_assert(kTable8<ncclNet_v8_t> && sizeof(ncclNet_v8_t) == 152);
static_assert(kTable9<ncclNet_v9_t> && sizeof(ncclNet_v9_t) == 160);
static_assert(kTable9<ncclNet_v10_t> && sizeof(ncclNet_v10_t) == 160);
static_assert(kTable11<ncclNet_v11_t> && sizeof(ncclNet_v11_t) == 176);
static_assert(kTable11<ncclNet_v12_t> && sizeof(ncclNet_v12_t) == 176);

template <class T>
constexpr bool kProperties =
    AT(name, 0, 8) && AT(pciPath, 8, 8) && AT(guid, 16, 8) && AT(ptrSupport, 24, 4) && AT(regIsGlobal, 28, 4);

template <class T>
constexpr bool kProperties8 =
    kProperties<T> && AT(speed, 32, 4) && AT(port, 36, 4) && AT(latency, 40, 4) && AT(maxComms, 44, 4) &&
    AT(maxRecvs, 48, 4) && AT(netDeviceType, 52, 4) && AT(netDeviceVersion, 56, 4);

template <class T>
constexpr bool kPropertiesFrom9 =
    kProperties<T> && AT(forceFlush, 32, 4) && AT(speed, 36, 4) && AT(port, 40, 4) && AT(latency, 44, 4) &&
    AT(maxComms, 48, 4) && AT(maxRecvs, 52, 4) && AT(netDeviceType, 56, 4) && AT(netDeviceVersion, 60, 4);

template <class T>
constexpr bool kProperties9 =
    kPropertiesFrom9<T> && AT(vProps, 64, 20) && AT(maxP2pBytes, 88, 8) && AT(maxCollBytes, 96, 8);

template <class T>
constexpr bool kProperties11 =
    kProperties9<T> && AT(maxMultiRequestSize, 104, 4);

template <class T>
constexpr bool kProperties12 =
    kPropertiesFrom9<T> && AT(vProps, 64, 36) && AT(maxP2pBytes, 104, 8) && AT(maxCollBytes, 112, 8) &&
    AT(maxMultiRequestSize, 120, 4) && AT(railId, 124, 2) && AT(planeId, 126, 2);

static_assert(kProperties8<ncclNetProperties_v8_t> && sizeof(ncclNetProperties_v8_t) == 64);
static_assert(kProperties9<ncclNetProperties_v9_t> && sizeof(ncclNetProperties_v9_t) == 104);
static_assert(kProperties11<ncclNetProperties_v11_t> && sizeof(ncclNetProperties_v11_t) == 112);
static_assert(kProperties12<ncclNetProperties_v12_t> && sizeof(ncclNetProperties_v12_t) == 128);

template <class T>
constexpr bool kMembers9 =
    AT(ndevs, 0, 4) && AT(devs, 4, 16);

template <class T>
constexpr bool kMembers12 =
    AT(ndevs, 0, 4) && AT(devs, 4, 32);

template <class T>
constexpr bool kConfig =
    AT(trafficClass, 0, 4);

template <class T>
constexpr bool kCommAttr =
    AT(maxConcurrentPeers, 0, 4) && AT(minConcurrentPeers, 4, 4) && AT(maxFlowsPerPeer, 8, 4) &&
    AT(minFlowsPerPeer, 12, 4);

template <class T>
constexpr bool kAttr =
    AT(sendCommAttr, 0, 16) && AT(recvCommAttr, 16, 16) && AT(op, 32, 4) && AT(algo, 36, 4) && AT(proto, 40, 4);

static_assert(kMembers9<ncclNetVDeviceProps_v9_t> && sizeof(ncclNetVDeviceProps_v9_t) == 20);
static_assert(kMembers12<ncclNetVDeviceProps_v12_t> && sizeof(ncclNetVDeviceProps_v12_t) == 36);
static_assert(kConfig<ncclNetCommConfig_v10_t> && sizeof(ncclNetCommConfig_v10_t) == 4);
static_assert(kCommAttr<ncclNetCommAttr_v11_t> && sizeof(ncclNetCommAttr_v11_t) == 16);
static_assert(kAttr<ncclNetAttr_v11_t> && sizeof(ncclNetAttr_v11_t) == 44);

}  // namespace nccl_abi_layout
#undef AT
// clang-format on
