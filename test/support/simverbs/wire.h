// Carries packets between processes, in order and without loss.
//
// Each process has an inbox, a sparse file with one ring for each seat that may send to it. Only the process that
// owns some memory ever touches it, so this needs no ptrace rights and works on pinned GPU-visible pages.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>

#include "fabric.h"
#include "medium.h"

namespace braid::sim {

struct StoredPacket {
  Packet packet;
  std::vector<std::byte> payload;
};

// Not thread-safe.
class Wire {
 public:
  // Writes a packet's payload in place.
  using Fill = std::function<void(std::byte* payload)>;
  using Deliver = std::function<void(const Packet& packet, const std::byte* payload)>;

  using Result = Flow::Result;

  Wire(const Config& config, Fabric& fabric);

  std::string inboxPath() const { return fabric_.inboxPath(fabric_.member(fabric_.seat()).ticket); }

  // After kFull, this process's bell rings when there is room.
  Result send(Seat to, const Packet& packet, const Fill& fill);
  // Never refused: an answer that finds no room is kept for flushAnswers.
  void answer(Seat to, const Packet& packet, const Fill& fill = {});
  void flushAnswers();
  // Delivers a few packets from each sender. Returns whether more are waiting.
  bool receive(const Deliver& deliver);

 private:
  struct Ring;
  struct Outlet {
    uint64_t ticket = 0;
    Mapping ring;
  };

  Ring* ringTo(Seat to);
  bool drain(Seat from, const Deliver& deliver);

  const Config& config_;
  Fabric& fabric_;
  Mapping inbox_;
  std::array<Outlet, kMaxSeats + 1> outlets_;
  std::map<Seat, std::deque<StoredPacket>> kept_;
};

}  // namespace braid::sim
