// What the user asked of `braid bench`.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid::bench {

using Clock = std::chrono::steady_clock;

// One variable for one rank.
struct RankSetting {
  int rank;
  std::string name;
  std::string value;

  void fields(auto& visit) { visit(rank, name, value); }
};

// What carries the all-to-alls.
inline constexpr const char* kProxyEngine = "proxy";
inline constexpr const char* kOneSidedEngine = "one-sided";
inline constexpr const char* kOffloadEngine = "offload";

struct BenchOptions {
  // The sweep. A size is one rank's whole send buffer, as in nccl-tests.
  size_t minBytes = size_t{1} << 10;
  size_t maxBytes = size_t{32} << 20;
  int factor = 2;
  int iterations = 20;
  int warmups = 5;
  size_t bufferBytes = size_t{64} << 20;
  double durationSeconds = 0;  // unless 0, takes the place of `iterations`

  std::string schedule;  // to run in place of NCCL's all-to-all
  std::string engine{kProxyEngine};
  bool stress = false;

  // How the plugin is driven. 0 leaves a value to NCCL's rule.
  std::string plugin;
  int netVersion = 0;
  int channels = 0;
  int window = 0;
  size_t chunkBytes = size_t{128} << 10;
  bool fixedChunk = false;
  bool fuse = false;
  bool oneWay = false;
  int idleSleepUs = 0;

  // The job.
  int ranks = 0;
  std::string rendezvous;
  std::string job;
  std::vector<RankSetting> rankSettings;
  double timeoutSeconds = 60;
  bool json = false;
  int progressMs = 0;
  std::string plot;

  // The hosts to start ranks on, and how.
  std::optional<std::string> hosts;
  int ranksPerHost = 1;
  std::string launcher;
  std::string braidPath;
  std::vector<std::string> exports;

  Clock::duration timeout() const {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(timeoutSeconds));
  }
  bool sends(int rank) const { return !oneWay || rank == 0; }
  // The options that every rank must have in common, written as flags.
  std::string shared() const;
};

// Reads "RANK:NAME=VALUE".
RankSetting parseRankSetting(const std::string& input);

}  // namespace braid::bench
