// Every constant of the control loop, with its reason. Times are in seconds unless their type says otherwise.
#pragma once

#include <chrono>
#include <cstdint>

namespace braid {

struct Params {
  // Scales that several mechanisms share.

  // Smaller slices are all overhead, and measure a route's latency instead of its rate.
  static constexpr uint32_t kMinSliceBytes = 4 << 10;
  // One of NCCL's chunks. A route starts with this much, since its nominal speed may be wrong a thousandfold.
  static constexpr uint32_t kChunkBytes = 128 << 10;
  // The least that a window or a grant cuts a slice down to, since each slice costs a doorbell.
  static constexpr uint32_t kQuantumBytes = 32 << 10;
  // Slices finish in bunches, and shapers let bursts through, so a rate takes this much to show.
  static constexpr uint32_t kSampleBytes = 4 << 20;
  // The time for a trip through both ends' threads. A NIC with less work than this could run dry.
  static constexpr double kLoopSeconds = 50e-6;
  // Less than this is noise.
  static constexpr double kClearGain = 1.1;
  // Under this share of its best sibling's speed, a lane or a route is slow.
  static constexpr double kSlowShare = 0.5;
  // So many measurements in a row make a finding. Weights and the fabric's rate control take as many to settle.
  static constexpr int kPatience = 4;
  // The weight of a new round trip in a mean, as in TCP.
  static constexpr double kRttGain = 1.0 / 8;

  // The Controller and its Experiments.

  // A sender reads the clock at one poll in so many, to see how long its slices have been out.
  static constexpr int kPollsPerLook = 16;
  // A sample outweighs the bytes that are half done at its ends, but a rail that crawls must not take minutes.
  static constexpr double kWindowsInSample = 2;
  static constexpr double kLongestSampleSeconds = 1;
  // A rail that has measured this much in one tick, and found nothing, rests until the next. That is a fifteenth of a
  // tick at 400 Gbit/s. Under 27 Gbit/s it never rests, and there the processor has time to spare.
  static constexpr uint32_t kRestAfterBytes = 32 << 20;
  // A rail is congested if it sends less than this share of what it has shown that it can, while slices are queued.
  static constexpr double kCongestedBelow = 0.97;
  // A route lags under this part of its even share. Borrowing flatters it, so it recovers only at twice that.
  static constexpr double kLagsBelow = 0.35;
  // Terms and pauses, in samples. At full speed the first lasts for over half a second, and the longest for twenty.
  static constexpr int kFirstTerm = 64;
  static constexpr int kTermGrowth = 8;
  static constexpr int kLongestTerm = 2048;
  // A rail sprays for this long after a peer has said that it does.
  static constexpr std::chrono::milliseconds kFollowingLasts{20};

  // A rail against its peers. This only names it, and changes nothing.

  // Hosts report and compare this often. A best rate counts for one or two periods.
  static constexpr std::chrono::seconds kComparedEvery{1};
  static constexpr std::chrono::seconds kComparedPeriod{4};
  // A finding must outlast what the hosts remember of the time before a change.
  static constexpr int kComparisonsForSlow = 2 * kComparedPeriod / kComparedEvery + 1;
  // The best of many samples is the one that its ends flatter most, so these are so many times the Controller's.
  static constexpr double kComparedSampleLength = 4;
  static constexpr double kSlowAgainstPeers = 0.75;
  // A rail that has a queue for less of the time shows little of its speed, and costs the job little.
  static constexpr double kLeastQueuedShare = 0.125;
  // A rail that at its peers' rate would add less than this to the fastest one gets too little to show its speed.
  static constexpr double kLeastShareCompared = 0.1;

  // A route's rate.

  // The past fades over this time or over so many queues or round trips, whichever is longer, and never in few slices.
  static constexpr double kMemorySeconds = 0.05;
  static constexpr int kMemoryRounds = 8;
  static constexpr double kMostForgotten = 1.0 / 32;
  // The past is dropped when a whole queue goes this many times slower. A rise needs no hurry, and may be a burst.
  static constexpr double kSuddenFall = 2.5;
  // Acknowledgements wait behind the peer's own data, so steering by the backlog makes the two directions starve each
  // other. A route's wait is reckoned from its rate, and one queue's deliveries correct only this much of the error.
  static constexpr double kCorrection = 0.3;
  // For the same reason a route seems slow to the end that uses it less. What the other end delivers meanwhile counts,
  // up to this bound, which is for a route that really is slower one way.
  static constexpr double kMostReverseGain = 1.3;
  // An idle route gets a probe after this time. NCCL waits for a probe, so it also rests for so many times what one
  // takes.
  static constexpr double kStaleSeconds = 0.1;
  static constexpr double kIdleProbes = 32;
  // Eager messages measure nothing, so those that rely on a rate give way to slices this often.
  static constexpr std::chrono::seconds kRateLasts{1};
  // Bytes a second that a timeout assumes of a new route, since nominal speed is no ground for calling it dead.
  static constexpr double kUnmeasuredRate = 250e3;

  // The choice among routes.

  // A route takes a stripe only if its queue is clearly shorter. Level queues so take whole messages in turn.
  static constexpr double kClearlyShorter = 0.95;
  // Another rail belongs to another GPU's traffic, so it must be clearly better. A far one crosses the root complex.
  static constexpr double kSecondaryCost = kClearGain;
  static constexpr double kFarCost = 2.7;
  // Round trips within one data centre stay under this, and differ more with the hosts' load than with the path.
  static constexpr std::chrono::microseconds kNearRtt{200};

  // Windows and credit.

  static constexpr double kRttsInWindow = 1.5;
  // What a lossy rail's window lasts before its first halving. Its rate is measured over as long. Acknowledgements
  // share the queues that a wider one builds, so hosts whose windows differ a little would starve each other.
  static constexpr double kLossyHorizon = 4e-3;
  static constexpr uint32_t kMostHalvings = 2;
  // The streams of one overflow report it one by one.
  static constexpr std::chrono::milliseconds kLossEpisode{100};
  // This leaves time for a retransmission timeout between two losses.
  static constexpr std::chrono::milliseconds kLossRecursWithin{500};
  static constexpr std::chrono::seconds kLossForgottenAfter{20};
  // A window goes in so many slices at least, so that it never runs dry. A receiver's holds as many peers' worth.
  static constexpr uint32_t kSlicesInWindow = 4;
  // A rank has at most this many in NCCL's rings and trees, whose steps pace each other.
  static constexpr int kNeighbours = 4;
  // What a grant's round trip is taken for until one is measured.
  static constexpr double kFirstRtt = 5e-3;
  // Credit is only advice: the buffer is the sender's already. So a receiver that is stopped holds it up for this long,
  // and no order of calls can make them wait for each other.
  static constexpr std::chrono::milliseconds kCreditTimeout{250};

  // Lanes.

  // Two queue pairs take two paths through a fabric, and both ports of a bond.
  static constexpr uint32_t kQueuePairsPerRoute = 2;
  // A busy TCP connection has this many, since cores and clouds limit each stream. So may a route with uneven lanes.
  static constexpr uint32_t kBusyLanes = 4;
  // Lanes are compared after each so many bytes, and a lane's past fades over as many.
  static constexpr uint32_t kReviewBytes = 1 << 20;
  // Under this share of the best lane's weight or speed, a lane makes a congested route ask for another.
  static constexpr double kUnevenShare = 0.6;
  // After so many post lists on one lane another gets a turn, so that it is measured.
  static constexpr uint32_t kMostFollowers = 32;
  // While spraying: how far one slice's delay moves its lane's weight, and the least that keeps a lane measured.
  static constexpr double kWeightGain = 0.07;
  static constexpr double kLeastWeight = 0.03;
  // Equal delays would leave the weights wherever they are.
  static constexpr double kEveningOut = 0.001;
  // Weights spread much further than rates do, since they are what keeps the rates level.
  static constexpr double kSlowWeight = 0.15;
  // Where no path is better than another, changes must die down.
  static constexpr std::chrono::milliseconds kShortestLanePause{1};
  static constexpr std::chrono::seconds kPauseAfterRefusal{1};
  static constexpr std::chrono::seconds kLongestLanePause{60};
};

}  // namespace braid
