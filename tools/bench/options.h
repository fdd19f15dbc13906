// What the user asked of `braid bench`.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.h"

namespace braid::bench {

using Clock = std::chrono::steady_clock;
using Environment = braid::Environment::Variables;

inline constexpr int kMostRanks = 4096;

// A mistake in the command line or the environment. Its text gives the cause and the fix.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// One variable for one rank.
struct RankSetting {
  int rank;
  std::string name;
  std::string value;
};

struct Options {
  // The sweep. A size is one rank's whole send buffer, as in nccl-tests.
  size_t minBytes = size_t{1} << 10;
  size_t maxBytes = size_t{32} << 20;
  int factor = 2;
  int iterations = 20;
  int warmups = 5;
  size_t bufferBytes = size_t{64} << 20;
  double durationSeconds = 0;  // unless 0, takes the place of `iterations`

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

  Clock::duration timeout() const {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(timeoutSeconds));
  }
  bool sends(int rank) const { return !oneWay || rank == 0; }
  // The options that every rank must have in common, written as flags.
  std::string shared() const;
};

// Reads a whole number from `least` to `most`. `what` is named in the error.
int parseNumber(std::string_view what, std::string_view text, int least, int most);

// Reads "4096", "64K", "1.5M" or "1G", in powers of 1024. `flag` is named in the error.
size_t parseSize(std::string_view flag, const std::string& text);

// Reads "RANK:NAME=VALUE".
RankSetting parseRankSetting(const std::string& text);

}  // namespace braid::bench
