// How anyone, member of a fabric or not, gets the attention of its processes: their bells, and the orders for faults.
#pragma once

#include <atomic>
#include <span>

#include "order.h"

namespace braid::sim {

// A process's place in the fabric, from 1. It is also the top byte of the process's queue pair numbers.
using Seat = uint8_t;
constexpr int kMaxSeats = kMaxHosts;

// Wakes a process's NIC thread.
class alignas(64) Bell {
 public:
  void ring();
  uint32_t rings() const { return rings_.load(); }
  // Returns at the deadline, or once rings() differs from `seen`.
  void wait(uint32_t seen, Time deadline);

 private:
  std::atomic<uint32_t> rings_;
  std::atomic<bool> asleep_;
};

// A file apart from the fabric's table, which the first process to join wipes, and which a member cannot open again
// without losing its locks.
class Board {
 public:
  explicit Board(const std::string& directory);

  Bell& bell(Seat seat) const;
  // All that were ever posted, in order.
  std::span<const Order> orders() const;
  void post(const Order& order);

 private:
  struct Content;

  Descriptor file_;
  Mapping mapping_;
};

// Makes the directory and the file if they are missing.
int openFabricFile(const std::string& directory, const std::string& name);

}  // namespace braid::sim
