#include "cli/bench/loading.h"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <numeric>

#include "cli/shared/installation.h"
#include "cli/shared/text.h"

namespace braid::bench {
namespace {

std::string pluginPath(const Options& options) {
  if (options.plugin.empty()) return pluginToLoad();
  std::error_code error;
  // dlopen would not look for a bare name in the working directory, but a user who names a file there means it.
  const bool bare = options.plugin.find('/') == std::string::npos;
  return bare && std::filesystem::is_regular_file(options.plugin, error) ? "./" + options.plugin : options.plugin;
}

std::vector<int> fuseDevices(driver::Plugin& plugin, int count) {
  if (!plugin.hasMakeVDevice()) {
    throw std::runtime_error(text("this ncclNet v{} plugin cannot fuse; leave out --fuse", plugin.version()));
  }
  const int most = plugin.version() >= 12 ? NCCL_NET_MAX_DEVS_PER_NIC_V12 : NCCL_NET_MAX_DEVS_PER_NIC_V9;
  std::vector<int> fused;
  for (int first = 0; first < count; first += most) {
    std::vector<int> members(std::min(most, count - first));
    std::iota(members.begin(), members.end(), first);
    int index = first;
    if (members.size() > 1) require(plugin.makeVDevice(&index, members), "makeVDevice (for --fuse)");
    fused.push_back(index);
  }
  return fused;
}

}  // namespace

driver::Plugin loadPlugin(const Options& options) {
  try {
    return driver::Plugin(pluginPath(options), options.netVersion);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(text("{}; check --plugin and --net-version", error.what()));
  }
}

std::vector<Device> openDevices(driver::Plugin& plugin, bool fuse) {
  require(plugin.init(), "init");
  int count = 0;
  require(plugin.devices(&count), "devices");
  if (count <= 0) throw std::runtime_error("the plugin found no device; check NCCL_SOCKET_IFNAME and NCCL_IB_HCA");
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (fuse) indices = fuseDevices(plugin, count);

  std::vector<Device> devices;
  for (const int index : indices) {
    ncclNetProperties_v12_t properties{};
    require(plugin.getProperties(index, &properties), "getProperties");
    devices.push_back({index, properties.name != nullptr ? properties.name : std::to_string(index)});
  }
  return devices;
}

Greeting makeGreeting(const Options& options, const driver::Plugin& plugin, const std::vector<Device>& devices) {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, sizeof host - 1);
  Greeting greeting{options.shared(), host, pluginPath(options), plugin.name() != nullptr ? plugin.name() : "",
                    plugin.version()};
  for (const Device& device : devices) greeting.devices.push_back(device.name);
  return greeting;
}

}  // namespace braid::bench
