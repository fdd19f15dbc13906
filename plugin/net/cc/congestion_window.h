// How many bytes may be on their way through a rail.
#pragma once

#include <atomic>
#include <limits>
#include <memory>
#include <mutex>

#include "common/clock.h"
#include "net/cc/params.h"

namespace braid {

// The multiplicative decrease of a lossy rail's windows. Level 0 is no limit, and each episode of loss adds a level,
// which halves them.
//
// A host's acknowledgements wait behind its own data. So one that keeps more in flight than its peers starves its own
// intake, and the collective waits for it. A host that loses packets therefore tells its peers, who take its level.
class LossBackoff {
 public:
  uint32_t level() const { return level_.load(std::memory_order_relaxed); }
  // Counts the losses that the peers should hear of.
  uint32_t episodes() const { return episodes_.load(std::memory_order_relaxed); }

  // An overflow shows again soon, in another stream or flight. A lone loss is a stray one, or reordering that passed
  // for one, and changes nothing.
  void onLoss(Time now);
  void onReport(uint32_t level, Time now);
  // Steps down after a long time without either.
  void relax(Time now);

 private:
  std::mutex mutex_;
  std::atomic<uint32_t> level_{0};
  std::atomic<uint32_t> episodes_{0};
  Time since_{};
  Time loneAfter_{};
};

// What the windows assume of a rail. Copies share its LossBackoff.
struct LinkModel {
  // The NIC takes turns among its lanes, and the fabric pauses rather than drops.
  static LinkModel lossless(double fullRate, int sharers = 1) { return {fullRate, sharers, false}; }
  // All lanes wait in one queue, which can overflow. Nothing is limited until it has.
  static LinkModel lossy(double fullRate, int sharers = 1) { return {fullRate, sharers, true}; }

  double fullRate;  // payload bytes per second, at this process's share of the nominal speed
  int sharers;      // processes
  bool dropsPackets;
  std::shared_ptr<LossBackoff> loss = std::make_shared<LossBackoff>();
};

// Enough to keep a rail full, and little more: what it delivers in a round trip or two.
class CongestionWindow {
 public:
  explicit CongestionWindow(LinkModel model) : link(std::move(model)) {}

  bool unlimited() const { return link.dropsPackets && link.loss->level() == 0; }
  uint64_t bytes() const;

  // `seconds` have passed with bytes on their way, and `arrived` have come.
  void onArrival(uint64_t arrived, double seconds);
  // This is the time from making room for bytes to knowing that they have come.
  void onRtt(double seconds) { leastRtt_ = std::min(leastRtt_, seconds); }

  const LinkModel link;

 private:
  double rate_ = 0;  // the best of late
  double leastRtt_ = std::numeric_limits<double>::infinity();
  struct {
    double bytes = 0;
    double seconds = 0;
  } epoch_;
};

// The window that all senders on a lossy rail keep to together. Any thread may call it.
class SendWindow {
 public:
  explicit SendWindow(const LinkModel& link) : window_(link), bytes_(window_.bytes()) {}

  uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }
  bool hasRoom() const { return inFlight_.load(std::memory_order_relaxed) < bytes(); }
  void add(int64_t bytes) { inFlight_.fetch_add(bytes, std::memory_order_relaxed); }
  // This takes any slice, whether it counted against the window or not. The rail's idle time is left out.
  void onDelivered(uint64_t bytes, double rtt, Time busySince, Time now);

 private:
  std::atomic<uint64_t> inFlight_{0};
  std::mutex mutex_;
  Time countedUntil_{};
  CongestionWindow window_;
  std::atomic<uint64_t> bytes_;
};

}  // namespace braid
