// The exported tables. Each adapter is named for the version that brought its signature.
#include "abi/net_calls.h"

namespace braid::nccl {
namespace {

using DeviceHandle = ncclNetDeviceHandle_v8_t;

int classOf(const ncclNetCommConfig_v10_t* config) {
  return config != nullptr ? config->trafficClass : NCCL_NET_TRAFFIC_CLASS_UNDEF;
}

ncclResult_t init10(ncclDebugLogger_t logger, ncclProfilerCallback_t profiler) {
  return init(nullptr, NCCL_NET_TRAFFIC_CLASS_UNDEF, logger, profiler);
}

ncclResult_t init8(ncclDebugLogger_t logger) { return init10(logger, nullptr); }

ncclResult_t init11(void** context, uint64_t commId, ncclNetCommConfig_v11_t* config, ncclDebugLogger_t logger,
                    ncclProfilerCallback_t profiler) {
  noteTrafficClass(commId, classOf(config));
  return init(context, classOf(config), logger, profiler);
}

ncclResult_t listen8(int device, void* handle, void** listener) { return listen(nullptr, device, handle, listener); }

ncclResult_t connect8(int device, void* handle, void** sender, DeviceHandle** /*deviceHandle*/) {
  return connect(nullptr, device, NCCL_NET_TRAFFIC_CLASS_UNDEF, handle, sender);
}

ncclResult_t connect10(int device, ncclNetCommConfig_v10_t* config, void* handle, void** sender,
                       DeviceHandle** /*deviceHandle*/) {
  return connect(nullptr, device, classOf(config), handle, sender);
}

ncclResult_t connect11(void* context, int device, void* handle, void** sender, DeviceHandle** /*deviceHandle*/) {
  return connect(context, device, NCCL_NET_TRAFFIC_CLASS_UNDEF, handle, sender);
}

// With int in v8, and size_t in v9.
template <typename Size>
ncclResult_t isend8(void* sender, void* data, Size size, int tag, void* memory, void** request) {
  return isend(sender, data, static_cast<size_t>(size), tag, memory, nullptr, request);
}

template <typename Size>
ncclResult_t irecv8(void* receiver, int count, void** data, Size* sizes, int* tags, void** memories, void** request) {
  return irecv(receiver, count, data, sizes, tags, memories, nullptr, request);
}

template <int Version, typename Table>
constexpr Table makeTable() {
  Table table{};
  table.name = "Braid";
  table.devices = devices;
  table.getProperties = getProperties;
  table.accept = accept;
  table.regMr = regMr;
  table.regMrDmaBuf = regMrDmaBuf;
  table.deregMr = deregMr;
  table.iflush = iflush;
  table.test = test;
  table.closeSend = table.closeRecv = close;
  table.closeListen = closeListen;
  if constexpr (Version >= 9) table.makeVDevice = makeVDevice;

  if constexpr (Version <= 9) {
    table.isend = isend8;
    table.irecv = irecv8;
  } else {
    table.isend = isend;
    table.irecv = irecv;
  }

  if constexpr (Version <= 9) {
    table.init = init8;
    table.listen = listen8;
    table.connect = connect8;
  } else if constexpr (Version == 10) {
    table.init = init10;
    table.listen = listen8;
    table.connect = connect10;
  } else {
    table.init = init11;
    table.listen = listen;
    table.connect = connect11;
    table.finalize = finalize;
    table.setNetAttr = setNetAttr;
  }
  return table;
}

}  // namespace
}  // namespace braid::nccl

// The linker's version script decides which of these are exported.
#pragma GCC visibility push(default)
extern "C" {
constinit ncclNet_v8_t ncclNetPlugin_v8 = braid::nccl::makeTable<8, ncclNet_v8_t>();
constinit ncclNet_v9_t ncclNetPlugin_v9 = braid::nccl::makeTable<9, ncclNet_v9_t>();
constinit ncclNet_v10_t ncclNetPlugin_v10 = braid::nccl::makeTable<10, ncclNet_v10_t>();
constinit ncclNet_v11_t ncclNetPlugin_v11 = braid::nccl::makeTable<11, ncclNet_v11_t>();
constinit ncclNet_v12_t ncclNetPlugin_v12 = braid::nccl::makeTable<12, ncclNet_v12_t>();
}
#pragma GCC visibility pop
