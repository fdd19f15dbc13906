#include "cli/bench/spread.h"

#include <algorithm>

namespace braid::bench {
namespace {

// The least value that `percent` of them do not exceed.
double percentile(std::vector<double> values, size_t percent) {
  if (values.empty()) return 0;
  const size_t place = std::max<size_t>((values.size() * percent + 99) / 100, 1) - 1;
  std::nth_element(values.begin(), values.begin() + place, values.end());
  return values[place];
}

}  // namespace

std::vector<RankTime> timeRanks(const std::vector<std::vector<double>>& transfers,
                                const std::vector<std::string>& hosts) {
  std::vector<RankTime> times(hosts.size());
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    const auto medianOf = [&](const auto& transferWith) {
      std::vector<double> near;
      std::vector<double> far;
      for (size_t peer = 0; peer < hosts.size(); ++peer) {
        if (transferWith(peer) > 0) (hosts[peer] == hosts[rank] ? near : far).push_back(transferWith(peer));
      }
      return percentile(far.empty() ? near : far, 50);
    };
    times[rank] = {medianOf([&](size_t peer) { return transfers[peer].at(rank); }),
                   medianOf([&](size_t peer) { return transfers[rank].at(peer); })};
  }
  return times;
}

// Of two ranks that share the slowest transfer, its sender is named.
Spread::Spread(const std::vector<RankTime>& ranks) {
  const auto order = [](const RankTime& time) { return std::pair(time.slower(), time.sending); };
  slowestRank = static_cast<int>(std::ranges::max_element(ranks, {}, order) - ranks.begin());
  std::vector<double> times(ranks.size());
  std::ranges::transform(ranks, times.begin(), &RankTime::slower);
  seconds = {percentile(times, 0), percentile(times, 50), percentile(times, 90), percentile(times, 99),
             percentile(times, 100)};
}

}  // namespace braid::bench
