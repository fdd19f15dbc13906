// How the ranks differ at one size. Pure.
//
// No rank finishes an all-to-all before the slowest has sent to it, so all finish at about the same time, and the last
// to do so is a matter of chance. What sets a slow rank apart is that *most* of its transfers are slow, while each of
// the others has only its one with that rank. So a rank's time is that of its median transfer.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace braid::bench {

// In seconds for one iteration.
struct RankTime {
  double sending = 0;  // the median over its peers, and 0 if it has none in this direction
  double receiving = 0;

  double slower() const { return std::max(sending, receiving); }
};

// `transfers[to][from]` is how long `to` waited for the bytes of `from`, and 0 if it got none. Peers on a rank's own
// host count only if it has no others.
std::vector<RankTime> timeRanks(const std::vector<std::vector<double>>& transfers,
                                const std::vector<std::string>& hosts);

struct Spread {
  static constexpr std::array kNames{"min", "median", "p90", "p99", "max"};

  explicit Spread(const std::vector<RankTime>& ranks);

  double median() const { return seconds[1]; }
  double max() const { return seconds.back(); }

  std::array<double, kNames.size()> seconds{};  // by the nearest-rank rule, so each is some rank's time
  int slowestRank;
};

}  // namespace braid::bench
