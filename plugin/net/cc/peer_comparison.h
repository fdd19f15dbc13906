#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "common/clock.h"

namespace braid {

struct RailWork;

// Finds a rail that is slow against its peers: the rails that it reaches on other hosts. Each host tells the others the
// best rate that it has lately sent on its own. A slow port holds back everybody's average, but only its own best.
// Rails that are uneven alike on all hosts are not slow. Any thread may call it.
//
// A sound port also sends slowly while it waits for a full one, as a tree's leaf does for its parent. So each host also
// tells how full its port is with what it receives, and a wait that this explains is no evidence.
//
// In a ring each host hears from one peer, and a slow port holds back the host before it too. So a host that falls
// short of its one peer passes that peer's rate on, and the port between two slow links is named.
class PeerComparison {
 public:
  struct Report {
    double rate = 0;         // bytes a second
    double utilisation = 0;  // what it receives, as a share of that
    bool isRelayed = false;  // the rate is that of the host's one peer
  };
  struct Verdict {
    double rate = 0;
    double peersRate = 0;  // their median
  };

  // The rail's totals, at each tick.
  void onWork(const RailWork& work, uint64_t received, Time now);
  // 0 if it has not sent enough to tell.
  double bestRate() const;
  std::optional<Report> report() const;
  void onReport(const std::string& host, const Report& report, Time now);
  // Only the port of such a host can hold this rail back.
  void onSendingTo(const std::string& host);

  // Returns a verdict when isSlow() has changed. Without evidence, as in an idle job, the last one stands.
  // `fastestRate` is the best rate of all of this process's rails.
  std::optional<Verdict> review(double fastestRate);
  bool isSlow() const { return slow_; }

 private:
  // Cuts growing totals into samples.
  class Sampler {
   public:
    // Returns the rate of the sample that has ended, or 0.
    double advance(double bytes, double seconds, double inFlight);

   private:
    double bytes_ = 0;
    double seconds_ = 0;
    double mostInFlight_ = 0;
  };
  struct Totals {
    Time at{};
    double queuedSeconds = 0;
    uint64_t received = 0;
  };
  struct Period {
    Totals start;
    double bestRate = 0;
  };
  struct ReceivedReport : Report {
    Time at{};
  };

  double bestLately() const { return std::max(previous_.bestRate, current_.bestRate); }
  double secondsLately() const { return toSeconds(latest_.at - previous_.start.at); }
  double medianRate() const;
  bool fallsShortOf(double peersRate) const;

  mutable std::mutex mutex_;
  Sampler whileBusy_;
  Sampler whileMultiRoute_;
  Totals latest_;
  Period current_;
  Period previous_;
  std::map<std::string, ReceivedReport> peers_;
  std::set<std::string> destinations_;
  std::optional<double> relayedRate_;
  // These are for the one thread that reviews.
  double slowRate_ = 0;  // at which it was named
  int strikes_ = 0;
  bool slow_ = false;
};

}  // namespace braid
