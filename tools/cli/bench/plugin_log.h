#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "cli/bench/messages.h"

namespace braid::bench {

// Prints what NCCL would print, and keeps the last rail totals. Shared with the sink, which outlives the rank.
class PluginLog {
 public:
  static std::shared_ptr<PluginLog> install(int rank);

  std::vector<RailBytes> rails() {
    const std::lock_guard lock(mutex_);
    return rails_;
  }

 private:
  std::mutex mutex_;
  std::vector<RailBytes> rails_;
};

// Reads Braid's "bytes sent/received" log line. Returns nothing for any other line.
std::optional<std::vector<RailBytes>> parseRailLine(std::string_view line);

}  // namespace braid::bench
