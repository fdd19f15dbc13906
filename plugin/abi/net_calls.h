// NCCL's net calls in their widest form. The tables in net_tables.cc adapt each version to these.
#pragma once

#include <nccl/net.h>

#include "abi/process.h"

namespace braid::nccl {

// `context` is null before v11, and `profiler` and its handles before v10.
ncclResult_t init(void** context, int trafficClass, ncclDebugLogger_t logger, ncclProfilerCallback_t profiler);
ncclResult_t finalize(void* context);
ncclResult_t setNetAttr(void* context, ncclNetAttr_v11_t* forecast);
ncclResult_t devices(int* count);
ncclResult_t listen(void* context, int device, void* handle, void** listener);
ncclResult_t connect(void* context, int device, int trafficClass, void* handle, void** sender);
ncclResult_t accept(void* listener, void** receiver, ncclNetDeviceHandle_v8_t** deviceHandle);
ncclResult_t regMr(void* connection, void* data, size_t size, int type, void** memory);
ncclResult_t regMrDmaBuf(void* connection, void* data, size_t size, int type, uint64_t offset, int fd, void** memory);
ncclResult_t deregMr(void* connection, void* memory);
ncclResult_t isend(void* sender, void* data, size_t size, int tag, void* memory, void* parent, void** request);
ncclResult_t iflush(void* receiver, int count, void** data, int* sizes, void** memories, void** request);
ncclResult_t test(void* request, int* done, int* sizes);
ncclResult_t close(void* connection);
ncclResult_t closeListen(void* listener);

// For int and size_t.
template <typename Size>
ncclResult_t irecv(void* receiver, int count, void** data, Size* sizes, int* tags, void** memories, void** parents,
                   void** request);

// `members` has room for the most that the caller's version allows.
ncclResult_t fuse(int* device, int count, std::span<const int> members);

template <typename Members>
ncclResult_t makeVDevice(int* device, Members* members) {
  return fuse(device, members->ndevs, members->devs);
}

template <typename Properties>
ncclResult_t getProperties(int index, Properties* properties) {
  return guarded([&] {
    const Device& device = engine().devices().at(index);
    Properties& out = *properties = {};
    out.name = const_cast<char*>(device.name.c_str());
    out.pciPath = device.pciPath.empty() ? nullptr : const_cast<char*>(device.pciPath.c_str());
    out.guid = device.guid;
    out.ptrSupport = NCCL_PTR_HOST | (device.peerMemory ? NCCL_PTR_CUDA : 0) | (device.dmaBuf ? NCCL_PTR_DMABUF : 0);
    out.speed = device.speedMbps;
    out.port = device.port;
    out.latency = 0;  // it enters each rank's choice of algorithm, so it must be equal on all
    out.maxComms = 65536;
    out.maxRecvs = kMaxBuffersPerReceive;
    out.netDeviceType = NCCL_NET_DEVICE_HOST;
    if constexpr (requires { out.vProps; }) {
      // Not in v8. NCCL before 2.24 would then pass users' buffers with or without GPUDirect, register them for each
      // operation, and expect a send to be cut to the size of its receive.
      out.regIsGlobal = 1;
      out.forceFlush = device.forceFlush ? 1 : 0;
      out.vProps.ndevs = static_cast<int>(std::min(device.members.size(), std::size(out.vProps.devs)));
      std::copy_n(device.members.begin(), out.vProps.ndevs, out.vProps.devs);
      out.maxP2pBytes = out.maxCollBytes = kMaxMessageBytes;
    }
    if constexpr (requires { out.maxMultiRequestSize; }) out.maxMultiRequestSize = 1;
    if constexpr (requires { out.railId; }) {
      out.railId = static_cast<int16_t>(device.railId);
      out.planeId = static_cast<int16_t>(device.planeId);
    }
  });
}

}  // namespace braid::nccl
