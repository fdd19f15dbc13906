// Eager messages between two ranks. Each is put into a ring at the receiver, and a signal says how far that is filled.
// The receiver holds them in its own memory until they are asked for, and signals back how far it has emptied the ring.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "collectives/offload/message.h"

namespace braid::offload {

// Two of the largest messages, beside what the receiver has emptied and not yet reported.
inline constexpr size_t kRingBytes = 3 * kMostEagerBytes;
inline constexpr size_t kReportEmptiedEvery = kMostEagerBytes / 2;

struct EagerMessage {
  std::vector<std::byte> bytes;
  uint64_t passesBefore = 0;
  bool endsCall = false;
};

// The sender's copy of the ring, which is the source of its puts. Positions count all bytes ever written.
class RingWriter {
 public:
  explicit RingWriter(std::byte* ring) : ring_(ring) {}

  uint64_t filled() const { return filled_; }
  bool hasRoom(size_t bytes, uint64_t emptied) const;
  void write(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall);

 private:
  std::byte* ring_;
  uint64_t filled_ = 0;
};

class RingReader {
 public:
  // So many of the peer's calls may leave their eager messages here before it is held up: twice the 8 messages that
  // NCCL buffers, on which programs count. It counts calls, since a sender may receive nothing until it has sent all.
  static constexpr size_t kCallsHeld = 16;

  explicit RingReader(const std::byte* ring) : ring_(ring) {}

  uint64_t emptied() const { return emptied_; }
  // True if it has taken any.
  bool read(uint64_t filled, size_t mostCallsHeld);

  const EagerMessage* next() const { return held_.empty() ? nullptr : &held_.front(); }
  void pop();

 private:
  void copyOut(uint64_t position, std::span<std::byte> to) const;

  const std::byte* ring_;
  uint64_t emptied_ = 0;
  std::deque<EagerMessage> held_;
  size_t callsHeld_ = 0;
};

}  // namespace braid::offload
