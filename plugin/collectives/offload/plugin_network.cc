#include "collectives/offload/plugin_network.h"

#include <algorithm>

#include "common/error.h"

namespace braid::offload {
namespace {

void checkCall(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  const Fault fault = result == ncclRemoteError ? Fault::kRemote : Fault::kSystem;
  throw Error(fault, "the net plugin failed in {}; NCCL_DEBUG=WARN shows its reason", call);
}

ptrdiff_t sharedDepth(std::string_view path, std::string_view other) {
  return std::count(path.begin(), std::ranges::mismatch(path, other).in1, '/');
}

}  // namespace

PluginNetwork::PluginNetwork(const driver::NetClient& plugin, int rank) : plugin_(plugin), rank_(rank) {
  checkCall(plugin_.init(), "init");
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
  checkCall(plugin_.devices(&count), "devices");
  for (int device = 0; device < count; ++device) {
    ncclNetProperties_v12_t properties{};
    checkCall(plugin_.getProperties(device, &properties), "getProperties");
    if (properties.vProps.ndevs > 1) continue;
    nics_.push_back({device, properties.pciPath != nullptr ? properties.pciPath : "",
                     (properties.ptrSupport & NCCL_PTR_CUDA) != 0, (properties.ptrSupport & NCCL_PTR_DMABUF) != 0});
  }
  if (nics_.empty()) checkCall(ncclSystemError, "devices");
}

void PluginNetwork::keepNearest(const std::string& pciPath) {
  const auto depthOf = [&](const Nic& nic) { return sharedDepth(nic.pciPath, pciPath); };
  const ptrdiff_t deepest = depthOf(std::ranges::max(nics_, {}, depthOf));
  std::erase_if(nics_, [&](const Nic& nic) { return depthOf(nic) < deepest; });
}

rma::OwnOneSided PluginNetwork::openGroup() const {
  const auto* const table = static_cast<const rma::OneSidedTable*>(plugin_.findSymbol(rma::kOneSidedSymbol));
  if (table == nullptr)
    throw Error(Fault::kUsage, "the net plugin lacks {}; take it from the same release of Braid", rma::kOneSidedSymbol);
  std::vector<int> devices;
  std::ranges::transform(nics_, std::back_inserter(devices), &Nic::device);
  rma::OwnOneSided group(table->open(devices.data(), devices.size()));
  if (!group) checkCall(ncclSystemError, "listen");
  return group;
}

}  // namespace braid::offload
