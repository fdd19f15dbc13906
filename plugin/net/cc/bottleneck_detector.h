#pragma once

#include <optional>
#include <span>
#include <vector>

namespace braid {

// Finds rails that slow each other, as behind a weak PCIe switch, so that together they deliver less than the best one
// would alone. Weights cannot see that: each rail is as full as it can be. Only a trial shows it, so this makes short
// ones, ever more rarely, and only while the best rail's nominal speed is more than all of them deliver.
class BottleneckDetector {
 public:
  // What a rail has sent for this process, and how long it has had any to send. Both only grow.
  struct Work {
    double bytes = 0;
    double seconds = 0;
    double nominalRate = 0;
    bool busy = false;
  };

  struct Bottleneck {
    size_t rail;
    double rateAlone;
    double rateTogether;
  };

  // Every few milliseconds, with the rails in the same order. Returns a finding when it begins to keep to one rail.
  std::optional<Bottleneck> review(std::span<const Work> rails);

  // The rail that should carry all that it can.
  std::optional<size_t> soleRail() const;

 private:
  enum class TrialPhase {
    kTogether,
    kTryingAlone,
    kConfirming,  // together again, since the load may have changed during the trial
    kAlone,
    kTryingTogether,
  };

  // Enough work to judge by.
  struct WorkSample {
    double rate = 0;
    size_t fastest = 0;
    bool isShared = false;  // the fastest rail did not carry nearly all
  };

  std::optional<WorkSample> takeSample(std::span<const Work> rails);
  std::optional<Bottleneck> judge(const WorkSample& sample, std::span<const Work> rails);
  bool haveOthersDrained(std::span<const Work> rails) const;
  void enter(TrialPhase phase);
  void rest(TrialPhase phase);

  static constexpr int kFirstRest = 64;

  TrialPhase phase_ = TrialPhase::kTogether;
  std::vector<Work> start_;  // of the sample
  bool settling_ = false;    // the queues are still those of the phase before
  int rest_ = kFirstRest;    // samples between trials
  int samples_ = 0;          // in this phase
  Bottleneck finding_{};
};

}  // namespace braid
