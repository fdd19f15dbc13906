#include "collectives/offload/plugin_network.h"

#include <algorithm>

#include "common/error.h"

namespace braid::offload {
namespace {

void check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  const Fault fault = result == ncclRemoteError ? Fault::kRemote : Fault::kSystem;
  throw Error(fault, "the net plugin failed in {}; NCCL_DEBUG=WARN shows its reason", call);
}

ptrdiff_t sharedDepth(std::string_view path, std::string_view other) {
  return std::count(path.begin(), std::ranges::mismatch(path, other).in1, '/');
}

}  // namespace

PluginNetwork::PluginNetwork(const driver::NetClient& plugin, int rank) : plugin_(plugin), rank_(rank) {
  check(plugin_.init(), "init");
  try {
    findNics();
  } catch (...) {
    plugin_.finalize();
    throw;
  }
}

PluginNetwork::~PluginNetwork() { plugin_.finalize(); }

void PluginNetwork::findNics() {
  int count = 0;
  check(plugin_.devices(&count), "devices");
  for (int device = 0; device < count; ++device) {
    ncclNetProperties_v12_t properties{};
    check(plugin_.getProperties(device, &properties), "getProperties");
    if (properties.vProps.ndevs > 1) continue;
    nics_.push_back({device, properties.pciPath != nullptr ? properties.pciPath : "",
                     (properties.ptrSupport & NCCL_PTR_CUDA) != 0, (properties.ptrSupport & NCCL_PTR_DMABUF) != 0});
  }
  if (nics_.empty()) check(ncclSystemError, "devices");
}

void PluginNetwork::keepNearest(const std::string& pciPath) {
  const auto depthOf = [&](const Nic& nic) { return sharedDepth(nic.pciPath, pciPath); };
  const ptrdiff_t deepest = depthOf(std::ranges::max(nics_, {}, depthOf));
  std::erase_if(nics_, [&](const Nic& nic) { return depthOf(nic) < deepest; });
}

void* PluginNetwork::listen(int peer, Handle& handle) {
  void* listener = nullptr;
  check(plugin_.listen(nicFor(peer).device, handle.data(), &listener), "listen");
  return listener;
}

void* PluginNetwork::connect(int peer, Handle& handle) {
  void* connection = nullptr;
  check(plugin_.connect(nicFor(peer).device, handle.data(), &connection), "connect");
  return connection;
}

void* PluginNetwork::accept(void* listener) {
  void* connection = nullptr;
  check(plugin_.accept(listener, &connection), "accept");
  if (connection != nullptr) closeListener(listener);
  return connection;
}

void PluginNetwork::closeListener(void* listener) noexcept { plugin_.closeListen(listener); }

void PluginNetwork::close(void* connection, bool sends) noexcept {
  sends ? plugin_.closeSend(connection) : plugin_.closeRecv(connection);
}

void* PluginNetwork::registerMemory(void* connection, const BufferRange& region) {
  void* registration = nullptr;
  const int type = region.onGpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST;
  check(region.dmaBuf < 0 ? plugin_.regMr(connection, region.data, region.bytes, type, &registration)
                          : plugin_.regMrDmaBuf(connection, region.data, region.bytes, type, region.dmaBufOffset,
                                                region.dmaBuf, &registration),
        "regMr");
  return registration;
}

void PluginNetwork::deregisterMemory(void* connection, void* registration) noexcept {
  plugin_.deregMr(connection, registration);
}

void* PluginNetwork::send(void* connection, const Buffer& message) {
  void* request = nullptr;
  check(plugin_.isend(connection, message.data, message.bytes, message.tag, message.registration, &request), "isend");
  return request;
}

void* PluginNetwork::receive(void* connection, const Buffer& room) {
  void* request = nullptr;
  void* data = room.data;
  Buffer own = room;
  check(plugin_.irecv(connection, 1, &data, &own.bytes, &own.tag, &own.registration, &request), "irecv");
  return request;
}

void* PluginNetwork::flush(void* connection, const Buffer& arrived) {
  void* request = nullptr;
  void* data = arrived.data;
  void* registration = arrived.registration;
  int bytes = static_cast<int>(arrived.bytes);
  check(plugin_.iflush(connection, 1, &data, &bytes, &registration, &request), "iflush");
  return request;
}

std::optional<size_t> PluginNetwork::test(void* request) {
  int done = 0;
  int bytes = 0;
  check(plugin_.test(request, &done, &bytes), "test");
  return done != 0 ? std::optional<size_t>(bytes) : std::nullopt;
}

}  // namespace braid::offload
