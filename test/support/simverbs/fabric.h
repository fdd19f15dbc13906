// What the processes of a fabric share: who is present, where each port is, and when each link is busy.
#pragma once

#include "board.h"

namespace braid::sim {

struct alignas(64) Member {
  std::atomic<uint64_t> ticket;  // unique to each process that ever joined; 0 for an empty seat
  std::atomic<uint8_t> host;
  std::atomic<uint64_t> mail[kMaxSeats / 64 + 1];  // a bit for each seat that has sent packets to this one
};

// This process's membership. Seats are held by file locks, so a crash frees one too.
class Fabric {
 public:
  explicit Fabric(const Config& config);
  ~Fabric();

  Seat seat() const { return seat_; }
  uint8_t host() const { return member(seat_).host; }
  Member& member(Seat seat) const;
  const Board& board() const { return board_; }
  // Whether the process with this ticket still runs. Costs a system call.
  bool present(Seat seat, uint64_t ticket) const;
  // Where the process with this ticket receives its packets.
  std::string inboxPath(uint64_t ticket) const;

  // Whether packets along `path` arrive at the process in `seat`. The two calls below need such a path.
  bool reaches(const Path& path, Seat seat) const;
  // The rate of the path's slower port; 0 if neither has a limit.
  uint64_t bitsPerSecond(const Path& path) const;
  // Books `bytes` on the local egress and the remote ingress, and returns when both have carried them.
  Time book(const Path& path, uint32_t bytes, Time ready);

 private:
  struct Port;
  struct Table;

  void openTable();
  void takeSeat(const Config& config);
  uint8_t findHost(const Config& config);
  void vacate(Seat seat);
  Port& port(Address address) const;

  std::string directory_;
  bool isolated_;
  Board board_;
  Descriptor file_;
  Mapping mapping_;
  Table* table_ = nullptr;
  Seat seat_ = 0;
};

}  // namespace braid::sim
