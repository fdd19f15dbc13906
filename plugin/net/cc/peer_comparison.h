#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "common/clock.h"

namespace braid {

struct RailWork;

// Finds a rail that is slow against its peers: the rails that it reaches on other hosts. Each host tells the others the
// best rate that it has lately sent on its own. A slow port holds back everybody's average, but only its own best.
// Rails that are uneven alike on all hosts are not slow. Any thread may call it.
class PeerComparison {
 public:
  struct Verdict {
    double rate = 0;       // bytes a second
    double peersRate = 0;  // their median
  };

  void onSample(const RailWork& sample, Time now);
  // 0 if it has not sent enough to tell.
  double bestRate(Time now) const;
  void onPeersRate(const std::string& host, double rate, Time now);

  // Returns a verdict when isSlow() has changed. Without evidence, as in an idle job, the last one stands.
  // `fastestRate` is the best rate of all of this process's rails.
  std::optional<Verdict> review(double fastestRate, Time now);
  bool isSlow() const { return slow_; }

 private:
  struct Period {
    double bestRate = 0;
    double queuedSeconds = 0;
  };
  struct Report {
    double rate = 0;
    Time at{};
  };

  Period lately(Time now) const;

  mutable std::mutex mutex_;
  Time periodEnds_{};
  Period current_;
  Period previous_;
  std::map<std::string, Report> peers_;
  // These are for the one thread that reviews.
  int strikes_ = 0;
  bool slow_ = false;
};

}  // namespace braid
