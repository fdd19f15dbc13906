// Follows long waits from process to process, to where they end. Pure.
#pragma once

#include "cli/top/snapshot.h"

namespace braid::top {

// Where some waits end.
struct RootCause {
  // The most telling first.
  enum class Kind : uint8_t {
    kDead,
    kStopped,
    kStuck,
    kLink,    // from the first of `who` to the second
    kGpu,     // its own
    kCycle,   // each of `who` waits for the next
    kAbsent,  // it runs, and waits for nobody
    kUnseen,  // those that the snapshot does not cover
  };

  Kind kind = Kind::kAbsent;
  std::vector<ProcessId> who;
  std::string cause;               // of a link, if known
  std::vector<ProcessId> waiting;  // for it, the nearest first
  size_t directly = 0;             // of those
  double seconds = 0;              // the longest wait that leads straight to it
};

inline constexpr std::array<std::string_view, 8> kRootKinds{"dead", "stopped", "stuck",  "link",
                                                            "gpu",  "cycle",   "absent", "unseen"};
constexpr const auto& wordsFor(RootCause::Kind) { return kRootKinds; }

inline constexpr size_t kMostRoots = 64;

// Of the waits that have lasted `stall` seconds. A process that does not run is a root even if nobody waits for it.
std::vector<RootCause> findRoots(const Snapshot& snapshot, double stall);

// "rank 3 on gpu07", or by its pid.
std::string nameOf(const ProcessId& who);

// A sentence or two.
std::string describe(const RootCause& root);

}  // namespace braid::top
