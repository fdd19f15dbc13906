// What a rank says at each step, in this order. bench.cc and rank.cc are the two sides of the conversation.
#pragma once

#include "cli/bench/options.h"
#include "common/codec.h"

namespace braid::bench {

using codec::decode;
using codec::encode;

struct RankInfo {
  std::string sharedOptions;
  std::string host;
  std::string pluginPath;
  std::string pluginName;
  int netVersion;
  std::vector<std::string> devices;  // those in use

  void fields(auto& visit) { visit(sharedOptions, host, pluginPath, pluginName, netVersion, devices); }
};

// By peer: the handles of that peer's channels, end to end.
using Handles = std::vector<std::string>;

// At the end of each size.
struct RankResult {
  uint64_t wrongBytes = 0;
  std::vector<int64_t> waitNs;  // by peer, for its bytes, over all timed iterations
  uint64_t messagesEach = 0;    // that it sent in one iteration of a schedule

  void fields(auto& visit) { visit(wrongBytes, waitNs, messagesEach); }
};

struct RailTraffic {
  std::string name;
  uint64_t sent;
  uint64_t received;

  void fields(auto& visit) { visit(name, sent, received); }
};

// The payload of the receives that completed in each interval of --progress.
struct ReceiveSamples {
  int64_t startNs = 0;  // of the first interval, on the rank's monotonic clock
  std::vector<uint64_t> bytes;

  // Intervals start at multiples of their length, so that those of ranks which share a clock line up.
  void add(Clock::time_point when, std::chrono::nanoseconds interval, uint64_t received) {
    const int64_t number = when.time_since_epoch() / interval;
    if (bytes.empty()) startNs = number * interval.count();
    bytes.resize(number - startNs / interval.count() + 1);
    bytes.back() += received;
  }
  void fields(auto& visit) { visit(startNs, bytes); }
};

struct RankTotals {
  uint64_t messagesSent;
  std::vector<RailTraffic> devices;  // what the benchmark drove through each device
  std::vector<RailTraffic> rails;    // what the plugin logged, if it did
  ReceiveSamples progress;
  int64_t connectNs = 0;

  void fields(auto& visit) { visit(messagesSent, devices, rails, progress, connectNs); }
};

}  // namespace braid::bench
