// Carries control messages between rank 0 and another rank. No measured data travels this way.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>

#include "common/descriptor.h"

namespace braid::ranks {

using Clock = std::chrono::steady_clock;

struct RankMessage {
  enum Kind : char {
    kStep,       // either side's part in the next step of the run
    kProgress,   // the rank has got something done since it last spoke; the body says what it is doing
    kHeartbeat,  // it has not; also rank 0's answer to both
    kFailure,    // the body says why
  };
  Kind kind;
  std::string body;
};

// Messages over a stream socket.
class MessageSocket {
 public:
  // A send gives up after `timeout`.
  MessageSocket(Descriptor socket, Clock::duration timeout);

  // A failure closes the socket, which `closed` then shows.
  void send(RankMessage::Kind kind, std::string_view body = {});
  // Never blocks.
  std::optional<RankMessage> receive();

  bool closed() const { return closed_; }
  int fd() const { return socket_.get(); }

 private:
  Descriptor socket_;
  std::string unread_;
  bool closed_ = false;
};

// Returns the two ends of a local stream, for a process and its child.
std::array<Descriptor, 2> socketPair();

// Rank 0 has a socket for every rank. NCCL does the same, and plugins count on it.
void raiseDescriptorLimit();

// Returns true once `fd` has one of poll's `events` or has failed, and false after `limit`.
bool waitFor(int fd, short events, Clock::duration limit);

}  // namespace braid::ranks
