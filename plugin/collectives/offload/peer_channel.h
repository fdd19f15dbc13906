// One worker's view of one peer: puts, signals and eager messages, on the plugin's one-sided layer.
//
// A failure is only noted. It becomes an error for whoever then needs the peer, since one that has done its part may
// go away while this rank still waits for others.
#pragma once

#include "collectives/offload/eager_ring.h"
#include "collectives/offload/windows.h"

namespace braid::offload {

// The signal words after the programs' own.
enum Word : uint16_t {
  kBarrierWord = trigger::kSignals,
  kConsumedWord,                 // how many passes the peer has taken out of its planes
  kTokenWords,                   // for each plane: the number of the pass that it holds
  kSizeWords = kTokenWords + 2,  // and the size of the whole block
  kFilledWord = kSizeWords + 2,  // of the peer's ring
  kEmptiedWord,                  // of this rank's
};
static_assert(kEmptiedWord < trigger::kWordsForRank);

class PeerChannel {
 public:
  // The window has two rings for each rank: a copy of the one that this rank fills, and the one that the peer does.
  static size_t ringOf(int peer, bool inbound) {
    return (2 * static_cast<size_t>(peer) + (inbound ? 1 : 0)) * kRingBytes;
  }

  PeerChannel(rma::OneSided& group, const uint64_t* signals, std::byte* rings, int rank, int peer)
      : group_(group),
        rank_(rank),
        peer_(peer),
        words_(signals + peer * trigger::kWordsForRank),
        writer_(rings + ringOf(peer, false)),
        reader_(rings + ringOf(peer, true)) {}

  int peer() const { return peer_; }
  uint64_t word(size_t index) const { return trigger::look(&words_[index]); }
  // True if anything moved.
  bool progress(size_t mostCallsHeld);

  // False once nothing more can be sent.
  bool isOpen() const { return !hasLeft_ && !status_.hasLeft && status_.sendFailure == nullptr; }
  bool hasRoom() const { return isOpen() && posted_ - status_.sent < kMostUnsent; }
  void put(rma::WindowAddress to, rma::WindowAddress from, uint64_t bytes) {
    post({rma::Operation::kPut, to, from, bytes});
  }
  void signal(uint64_t word, uint64_t value, rma::Operation::Kind kind = rma::Operation::kSet);
  // Returns false if it must wait.
  bool sendEager(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall);

  const EagerMessage* nextEager();
  void popEager() { reader_.pop(); }

  rma::Ticket mark() const { return posted_; }
  // Whether all up to the mark has left.
  bool isQuiet(rma::Ticket upTo) const { return status_.sent >= upTo; }
  bool isIdle() const { return status_.sendFailure != nullptr || (status_.isIdle && isQuiet(posted_)); }
  bool hasPayloads() const { return status_.hasBulk; }

  void leave();
  bool isClosed() const {
    return status_.sendFailure != nullptr || ((hasLeft_ || status_.hasLeft) && isQuiet(posted_));
  }
  bool hasPutsInFlight() const { return !isClosed() && !isQuiet(posted_ - (hasLeft_ ? 1 : 0)); }

  bool peerHasLeft() const { return status_.hasLeft; }

  // For a caller that waits for the one or the other.
  void throwIfSendsFailed() const { rma::check(status_.sendFailure); }
  void throwIfPeerIsGone() const;

 private:
  static constexpr rma::Ticket kMostUnsent = 1024;

  void post(const rma::Operation& operation) { posted_ = group_.post(peer_, operation); }

  rma::OneSided& group_;
  const int rank_;
  const int peer_;
  const uint64_t* const words_;
  RingWriter writer_;
  RingReader reader_;
  uint64_t reportedEmptied_ = 0;
  rma::Ticket posted_ = 0;
  rma::PeerStatus status_;
  bool hasLeft_ = false;
};

}  // namespace braid::offload
