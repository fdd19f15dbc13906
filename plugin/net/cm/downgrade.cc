#include "net/cm/downgrade.h"

#include <filesystem>

#include "common/error.h"
#include "common/system.h"

namespace braid {
namespace {

std::vector<std::filesystem::path> entriesOf(const std::string& folder) {
  std::error_code absent;
  return {std::filesystem::directory_iterator(folder, absent), {}};
}

// Returns the name of a fabric that has no reliable connected queue pairs, and of one of its devices.
std::optional<std::string> findOtherFabric(const std::string& sysfsRoot) {
  for (const auto& device : entriesOf(sysfsRoot + "/class/cxi"))
    return text("Slingshot ({})", device.filename().string());
  for (const auto& device : entriesOf(sysfsRoot + "/class/infiniband")) {
    constexpr std::string_view kAmazon = "0x1d0f";
    if (readLine(device / "device/vendor") == kAmazon || resolvePath(device / "device/driver").ends_with("/efa"))
      return text("EFA ({})", device.filename().string());
  }
  return std::nullopt;
}

}  // namespace

bool hasRdmaDevices(const std::string& sysfsRoot) { return !entriesOf(sysfsRoot + "/class/infiniband").empty(); }

void refuseDowngrade(const Host& host) {
  if (host.settings.transport == TransportChoice::kTcp) return;
  if (host.settings.transport == TransportChoice::kVerbs || lowercase(host.nccl.net) == "ib") {
    throw Error(Fault::kSystem, "{} asks for RDMA, but {}; repair that, or set BRAID_TRANSPORT=tcp to go over TCP",
                host.settings.transport == TransportChoice::kVerbs ? "BRAID_TRANSPORT=verbs" : "NCCL_NET=IB",
                host.whyNoRdma());
  }
  if (const auto fabric = findOtherFabric(host.settings.sysfsRoot)) {
    throw Error(Fault::kUsage,
                "this host has {}, which Braid cannot drive; use NCCL's libfabric plugin (aws-ofi-nccl), or set "
                "BRAID_TRANSPORT=tcp to go over TCP, which is much slower",
                *fabric);
  }
}

void warnOfDowngrade(const Host& host, Log& log) {
  if (host.settings.transport == TransportChoice::kTcp || host.nccl.ibDisable != 0) return;
  if (host.nccl.hca.empty() && host.rdmaRails() == 0 && !hasRdmaDevices(host.settings.sysfsRoot)) return;
  log.writeOnce(Severity::kAlert, text("traffic goes over TCP, not RDMA, because {}; `braid doctor` says more, and "
                                       "BRAID_TRANSPORT=tcp says that TCP is meant",
                                       host.whyNoRdma()));
}

}  // namespace braid
