#include "cli/tune/variables.h"

#include "cli/tune/race.h"
#include "cli/tune/statistics.h"

namespace braid::tune {
namespace {

constexpr double kWorthwhile = 1.03;

struct Knob {
  std::string_view name;
  std::vector<int> values;
};

// NCCL caps the chunk at an eighth of its buffer, which is 512 KiB by default.
const std::array<Knob, 2> kKnobs{
    {{"NCCL_P2P_NET_CHUNKSIZE", {64 << 10, 256 << 10, 512 << 10}}, {"NCCL_NCHANNELS_PER_NET_PEER", {1, 2, 4, 8}}}};

// Every second one of the largest. Small exchanges fit in one chunk whatever its size.
std::vector<uint64_t> tellingSizes(const Options& options) {
  constexpr size_t kMost = 6;
  const std::vector<uint64_t> all = options.sizes();
  std::vector<uint64_t> sizes;
  for (size_t i = 0; i < all.size() && sizes.size() < kMost; i += 2) sizes.push_back(all[all.size() - 1 - i]);
  std::ranges::reverse(sizes);
  return sizes;
}

std::string describe(const Variables& variables) {
  std::string list;
  for (const auto& [name, value] : variables) appendItem(list, text("{}={}", name, value), " ");
  return list.empty() ? "NCCL's defaults" : list;
}

}  // namespace

Variables findVariables(Stand& stand, const Environment& environment, const Options& options,
                        const Progress& progress) {
  bool crossesNetwork = false;
  const auto measure = [&](const Variables& variables) {
    stand.restart(variables);
    crossesNetwork = stand.joinAll().domains > 1;
    std::vector<double> times;
    for (const uint64_t bytes : tellingSizes(options))
      times.push_back(timeAlone(stand, tuner::Op::kAllToAll, bytes, options.rounds));
    const double mean = geometricMean(times);
    progress(text("alltoall with {}: {:.0f} us, as a geometric mean", describe(variables), mean));
    return mean;
  };

  Variables best;
  double bestUs = measure(best);
  for (const Knob& knob : kKnobs) {
    if (!crossesNetwork || !environment.get(knob.name).empty()) continue;
    const double toBeatUs = bestUs / kWorthwhile;
    Variables trial = best;
    for (const int value : knob.values) {
      trial[std::string(knob.name)] = std::to_string(value);
      const double us = measure(trial);
      if (us >= std::min(toBeatUs, bestUs)) continue;
      best = trial;
      bestUs = us;
    }
  }
  // The best of many runs is partly luck.
  if (!best.empty() && measure(best) * kWorthwhile > measure({})) best.clear();
  progress(text("alltoall is fastest with {}", describe(best)));
  return best;
}

}  // namespace braid::tune
