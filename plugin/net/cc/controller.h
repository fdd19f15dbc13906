#pragma once

#include <span>
#include <vector>

#include "net/cc/experiment.h"
#include "net/cc/rail_load.h"

namespace braid {

std::string megabits(double bytesPerSecond);

// Decides when a process departs from what stock NCCL does: it takes samples of the rails' work, looks for evidence in
// them, and runs an Experiment for each mitigation.
//
// A port's nominal speed is no evidence, since a GPU, a PCIe link or a proxy thread keeps sound senders under it. The
// evidence is always a queue: slices that a poll has found still out, later than the route's quickest round trip.
// Nominal speed only says whether there could be anything to gain.
class Controller {
 public:
  // At every tick, with the rails in the same order. Returns whether that has ended a sample.
  bool review(std::span<const RailWork> rails);

  // The fabric holds the rail's slices back, as of the last sample.
  bool isCongested(size_t rail) const { return rails_[rail].congested; }
  const Experiment& spraying(size_t rail) const { return rails_[rail].spraying; }
  // Connections whose routes lag use other NICs.
  const Experiment& borrowing() const { return borrowing_; }
  size_t laggingRail() const { return laggingRail_; }
  // Rails behind a weak PCIe switch can deliver less together than the best one would alone.
  const Experiment& keepingToOneRail() const { return keepingToOneRail_; }
  size_t soleRail() const { return soleRail_; }

 private:
  struct ControlledRail {
    RailWork start;  // of the sample
    bool congested = false;
    Experiment spraying;
  };

  void judgeCongestion(ControlledRail& rail, const RailWork& sample);
  void judgeLag(std::span<const RailWork> sample, double rate);
  void judgeContention(std::span<const RailWork> sample, double bytes, double rate);

  std::vector<ControlledRail> rails_;
  double longestSample_ = Params::kLongestSampleSeconds;  // so that a sudden fall shows soon
  Experiment borrowing_{Experiment::kStrong};
  size_t laggingRail_ = 0;
  Experiment keepingToOneRail_{Experiment::kWeak};
  size_t soleRail_ = 0;
};

}  // namespace braid
