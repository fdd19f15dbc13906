// How a rank brings up the plugin: it finds it, loads it, opens its devices and takes its log.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "cli/bench/messages.h"
#include "cli/bench/proxy_exchanger.h"

namespace braid::bench {

driver::NetClient loadPlugin(const BenchOptions& options);
std::vector<PluginDevice> openDevices(driver::NetClient& plugin, bool fuse);
RankInfo describeRank(const BenchOptions& options, const driver::NetClient& plugin,
                      const std::vector<PluginDevice>& devices);

// Prints what NCCL would print, and keeps the last rail totals. Shared with the sink, which outlives the rank.
class PluginLog {
 public:
  static std::shared_ptr<PluginLog> install(int rank);

  std::vector<RailTraffic> rails() {
    const std::lock_guard lock(mutex_);
    return rails_;
  }

 private:
  std::mutex mutex_;
  std::vector<RailTraffic> rails_;
};

// Reads Braid's "bytes sent/received" log line. Returns nothing for any other line.
std::optional<std::vector<RailTraffic>> parseRailLine(std::string_view line);

}  // namespace braid::bench
