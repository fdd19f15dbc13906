#pragma once

#include <cstdint>
#include <mutex>

namespace braid::verbs {

// A bond looks like one RoCE port. Its driver gives each queue pair to the next member as that moves to INIT, so a
// process that opens sending and receiving ones in turn would send all of its payload through one member.
class BondTurns {
 public:
  // Mellanox. Other drivers deal differently, and Intel's cannot take a queue pair from RESET to INIT again.
  static constexpr uint32_t kVendor = 0x02c9;

  // Calls `enterInit` for a new queue pair: twice, if it would otherwise send payload through the same member as the
  // last one that does.
  template <typename EnterInit>
  void take(bool sendsPayload, EnterInit enterInit) {
    const std::lock_guard lock(mutex_);
    do {
      enterInit();
      member_ = !member_;
    } while (sendsPayload && member_ == lastSender_);
    if (sendsPayload) lastSender_ = member_;
  }

 private:
  std::mutex mutex_;
  bool member_ = false;  // that had the last turn
  bool lastSender_ = false;
};

}  // namespace braid::verbs
