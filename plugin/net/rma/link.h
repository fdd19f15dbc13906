#pragma once

#include <mutex>

#include "net/rma/target.h"

namespace braid::rma {

// Both directions with one peer, under one lock.
//
// A direction that fails is only noted. It becomes an error for whoever then needs it, since a peer that has done its
// part may go away while this rank still waits for others.
class Link {
 public:
  static constexpr size_t kBufferBytes = 2 * kBatches * kBatchBytes;

  Link(SendComm& out, RecvComm& in, std::span<std::byte> buffers, int rank, int peer);

  bool takesWrites() const { return takesWrites_; }
  // GPU memory is `staged` by the GPU path, unless the connections are to reach it by themselves.
  LocalWindow prepare(const WindowMemory& memory, GpuPath* gpu, bool staged);
  void discard(const LocalWindow& prepared) noexcept;
  void add(WindowId id, const LocalWindow& prepared);
  bool uses(WindowId id);
  // If it is in use, the first ends all sending, and the second the link.
  void stopSendingFrom(WindowId id);
  void remove(WindowId id);

  Ticket post(const Operation& operation);
  PeerStatus progress();
  PeerStatus status();

  // Nothing calls the connections after this.
  void end(const Error& cause);

 private:
  Registrations registerBoth(const MemoryRange& out, const MemoryRange& in);
  bool send();
  bool receive();
  void failSending(const Error& cause);
  void failBoth(const Error& cause);
  PeerStatus describe() const;

  SendComm& out_;
  RecvComm& in_;
  const bool takesWrites_;

  std::mutex mutex_;
  LinkMemory memory_;
  Origin origin_;
  Target target_;
  bool isGone_ = false;
  std::optional<Error> sendFailure_;
  std::optional<Error> receiveFailure_;
};

}  // namespace braid::rma
