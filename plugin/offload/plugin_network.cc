#include "offload/plugin_network.h"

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

PluginNetwork::PluginNetwork(const ncclNet_v12_t& table, ncclDebugLogger_t logger, int rank)
    : table_(table), rank_(rank) {
  ncclNetCommConfig_v12_t config{NCCL_NET_TRAFFIC_CLASS_UNDEF};
  check(table_.init(&context_, 0, &config, logger, nullptr), "init");
  try {
    findNics();
  } catch (...) {
    table_.finalize(context_);
    throw;
  }
}

PluginNetwork::~PluginNetwork() { table_.finalize(context_); }

void PluginNetwork::findNics() {
  int count = 0;
  check(table_.devices(&count), "devices");
  for (int device = 0; device < count; ++device) {
    ncclNetProperties_v12_t properties{};
    check(table_.getProperties(device, &properties), "getProperties");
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
  check(table_.listen(context_, nicFor(peer).device, handle.data(), &listener), "listen");
  return listener;
}

void* PluginNetwork::connect(int peer, Handle& handle) {
  void* connection = nullptr;
  ncclNetDeviceHandle_v12_t* unused = nullptr;
  check(table_.connect(context_, nicFor(peer).device, handle.data(), &connection, &unused), "connect");
  return connection;
}

void* PluginNetwork::accept(void* listener) {
  void* connection = nullptr;
  ncclNetDeviceHandle_v12_t* unused = nullptr;
  check(table_.accept(listener, &connection, &unused), "accept");
  if (connection != nullptr) closeListener(listener);
  return connection;
}

void PluginNetwork::closeListener(void* listener) noexcept { table_.closeListen(listener); }

void PluginNetwork::close(void* connection, bool sends) noexcept {
  (sends ? table_.closeSend : table_.closeRecv)(connection);
}

void* PluginNetwork::registerMemory(void* connection, const Region& region) {
  void* registration = nullptr;
  const int type = region.onGpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST;
  check(region.dmaBuf < 0 ? table_.regMr(connection, region.data, region.bytes, type, &registration)
                          : table_.regMrDmaBuf(connection, region.data, region.bytes, type, region.dmaBufOffset,
                                               region.dmaBuf, &registration),
        "regMr");
  return registration;
}

void PluginNetwork::deregisterMemory(void* connection, void* registration) noexcept {
  table_.deregMr(connection, registration);
}

void* PluginNetwork::send(void* connection, const Buffer& message) {
  void* request = nullptr;
  check(table_.isend(connection, message.data, message.bytes, message.tag, message.registration, nullptr, &request),
        "isend");
  return request;
}

void* PluginNetwork::receive(void* connection, const Buffer& room) {
  void* request = nullptr;
  void* data = room.data;
  Buffer own = room;
  check(table_.irecv(connection, 1, &data, &own.bytes, &own.tag, &own.registration, nullptr, &request), "irecv");
  return request;
}

void* PluginNetwork::flush(void* connection, const Buffer& arrived) {
  void* request = nullptr;
  void* data = arrived.data;
  void* registration = arrived.registration;
  int bytes = static_cast<int>(arrived.bytes);
  check(table_.iflush(connection, 1, &data, &bytes, &registration, &request), "iflush");
  return request;
}

std::optional<size_t> PluginNetwork::test(void* request) {
  int done = 0;
  int bytes = 0;
  check(table_.test(request, &done, &bytes), "test");
  return done != 0 ? std::optional<size_t>(bytes) : std::nullopt;
}

}  // namespace braid::offload
