#include "cli/bench/plugin_setup.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "cli/shared/installation.h"
#include "cli/shared/text.h"
#include "common/net_client.h"

namespace braid::bench {
namespace {

std::string pluginPath(const BenchOptions& options) {
  if (options.plugin.empty()) return pluginToLoad();
  std::error_code error;
  // dlopen would not look for a bare name in the working directory, but a user who names a file there means it.
  const bool bare = options.plugin.find('/') == std::string::npos;
  return bare && std::filesystem::is_regular_file(options.plugin, error) ? "./" + options.plugin : options.plugin;
}

std::vector<int> fuseDevices(driver::NetClient& plugin, int count) {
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

driver::NetClient loadPlugin(const BenchOptions& options) {
  try {
    return driver::NetClient(pluginPath(options), options.netVersion);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(text("{}; check --plugin and --net-version", error.what()));
  }
}

std::vector<PluginDevice> openDevices(driver::NetClient& plugin, bool fuse) {
  require(plugin.init(), "init");
  int count = 0;
  require(plugin.devices(&count), "devices");
  if (count <= 0) throw std::runtime_error("the plugin found no device; check NCCL_SOCKET_IFNAME and NCCL_IB_HCA");
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (fuse) indices = fuseDevices(plugin, count);

  std::vector<PluginDevice> devices;
  for (const int index : indices) {
    ncclNetProperties_v12_t properties{};
    require(plugin.getProperties(index, &properties), "getProperties");
    devices.push_back({index, properties.name != nullptr ? properties.name : std::to_string(index)});
  }
  return devices;
}

RankInfo describeRank(const BenchOptions& options, const driver::NetClient& plugin,
                      const std::vector<PluginDevice>& devices) {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, sizeof host - 1);
  RankInfo info{options.shared(), host, pluginPath(options), plugin.name() != nullptr ? plugin.name() : "",
                plugin.version()};
  for (const PluginDevice& device : devices) info.devices.push_back(device.name);
  return info;
}

std::shared_ptr<PluginLog> PluginLog::install(int rank) {
  ::setenv("BRAID_SUMMARY", "off", /*overwrite=*/0);  // the report says more
  const char* debug = std::getenv("NCCL_DEBUG");
  const auto is = [&](const char* level) { return debug != nullptr && strcasecmp(debug, level) == 0; };
  const ncclDebugLogLevel shown = is("TRACE") ? NCCL_LOG_TRACE : is("INFO") ? NCCL_LOG_INFO : NCCL_LOG_WARN;
  if (shown == NCCL_LOG_WARN) ::setenv("NCCL_DEBUG", "WARN", /*overwrite=*/1);  // or the plugin would print some itself
  auto log = std::make_shared<PluginLog>();
  driver::setLogSink([=](ncclDebugLogLevel level, unsigned long /*flags*/, std::string_view line) {
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (level <= shown) printError(text("[{}] {} {}", rank, level == NCCL_LOG_WARN ? "WARN" : "INFO", line));
    if (auto rails = parseRailLine(line)) {
      const std::lock_guard lock(log->mutex_);
      log->rails_ = std::move(*rails);
    }
  });
  return log;
}

std::optional<std::vector<RailTraffic>> parseRailLine(std::string_view line) {
  constexpr std::string_view kLead = "NET/Braid: bytes sent/received:";
  if (!line.starts_with(kLead)) return std::nullopt;
  line.remove_prefix(kLead.size());

  std::vector<RailTraffic> rails;
  while (line.starts_with(' ')) {
    const std::string_view entry = line.substr(1, line.find(' ', 1) - 1);
    line.remove_prefix(1 + entry.size());
    const size_t equals = entry.rfind('=');
    if (equals == std::string_view::npos) return std::nullopt;
    RailTraffic rail{std::string(entry.substr(0, equals))};
    const auto sent = std::from_chars(entry.begin() + equals + 1, entry.end(), rail.sent);
    if (sent.ec != std::errc() || sent.ptr == entry.end() || *sent.ptr != '/') return std::nullopt;
    const auto received = std::from_chars(sent.ptr + 1, entry.end(), rail.received);
    if (received.ec != std::errc() || received.ptr != entry.end()) return std::nullopt;
    rails.push_back(std::move(rail));
  }
  return rails;
}

}  // namespace braid::bench
