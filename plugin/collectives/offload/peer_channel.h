// Both directions with one peer.
//
// A direction that fails is only noted. It becomes an error for whoever then needs it, since a peer that has done its
// part may go away while this rank still waits for others.
#pragma once

#include "collectives/offload/rx_channel.h"
#include "collectives/offload/tx_channel.h"
#include "common/error.h"

namespace braid::offload {

// The signal words after the programs' own.
enum Word : uint16_t {
  kBarrierWord = trigger::kSignals,
  kConsumedWord,                // how many passes the peer has taken out of its planes
  kTokenWords,                  // for each plane: the number of the pass that it holds
  kSizeWords = kTokenWords + 2  // and the size of the whole block
};

class PeerChannel {
 public:
  PeerChannel(const Mesh& mesh, const WindowTable& windows, PageAllocator& pages, uint64_t* signals, int rank, int peer)
      : peer_(peer),
        out_(mesh, windows, pages, rank, peer),
        in_(mesh, windows, pages, signals + peer * trigger::kWordsForRank, rank, peer) {}

  int peer() const { return peer_; }
  uint64_t word(size_t index) const { return in_.word(index); }
  const RxChannel::Eager* nextEager() const { return in_.nextEager(); }
  void popEager() { in_.popEager(); }
  bool hasPayloads() const { return (!sendFailure_ && out_.hasPayloads()) || (!receiveFailure_ && in_.hasPayloads()); }

  // Null while there is no room for such a put, and once nothing more can be sent.
  TxChannel* tx(size_t bytes = 0) { return isOpen() && out_.hasRoom(bytes) ? &out_ : nullptr; }
  bool isOpen() const { return !sentFin_ && !sendFailure_; }
  TxChannel::Mark mark() const { return out_.mark(); }
  bool isQuiet(TxChannel::Mark upTo) const { return out_.isQuiet(upTo); }

  bool send() {
    if (TxChannel* const room = leaving_ || in_.peerHasLeft() ? tx() : nullptr) {
      beforeFin_ = room->mark();
      room->sendFin();
      sentFin_ = true;
    }
    return attempt(out_, sendFailure_);
  }
  bool receive(size_t mostCallsHeld) { return attempt(in_, receiveFailure_, mostCallsHeld); }

  // A FIN is answered, so neither end closes while the other still sends.
  void leave() { leaving_ = true; }
  bool isClosed() const { return sendFailure_ || receiveFailure_ || (in_.peerHasLeft() && sentFin_ && isIdle()); }
  bool hasPutsInFlight() const { return !isClosed() && !isQuiet(sentFin_ ? beforeFin_ : mark()); }
  bool isIdle() const { return sendFailure_ || isQuiet(mark()); }

  // For a caller that waits for the one or the other.
  void throwIfSendsFailed() const {
    if (sendFailure_) throw sendFailure_->within(text("sending to rank {}", peer_));
  }
  void throwIfPeerIsGone() const {
    if (receiveFailure_) throw receiveFailure_->within(text("receiving from rank {}", peer_));
    if (!in_.peerHasLeft()) return;
    throw Error(Fault::kRemote, "rank {} has destroyed its communicator; make the same calls on all ranks", peer_);
  }

 private:
  static bool attempt(auto& box, std::optional<Error>& failure, auto... arguments) {
    try {
      return !failure && box.advance(arguments...);
    } catch (const Error& error) {
      failure = error;
      return true;
    }
  }

  int peer_;
  TxChannel out_;
  RxChannel in_;
  std::optional<Error> sendFailure_;
  std::optional<Error> receiveFailure_;
  bool leaving_ = false;
  bool sentFin_ = false;
  TxChannel::Mark beforeFin_;
};

}  // namespace braid::offload
