#include "collectives/offload/peer_channel.h"

#include <algorithm>
#include <utility>

namespace braid::offload {

bool PeerChannel::progress(size_t mostCallsHeld) {
  status_ = group_.progress(peer_);
  const bool hasRead = reader_.read(word(kFilledWord), mostCallsHeld);
  if (reader_.emptied() - reportedEmptied_ >= kReportEmptiedEvery && isOpen())
    signal(kEmptiedWord, reportedEmptied_ = reader_.emptied(), rma::Operation::kSetAtOnce);
  return status_.moved || hasRead;
}

void PeerChannel::signal(uint64_t word, uint64_t value, rma::Operation::Kind kind) {
  const uint64_t offset = (static_cast<uint64_t>(rank_) * trigger::kWordsForRank + word) * sizeof(uint64_t);
  post({.kind = kind, .to = {kSignalsWindow, offset}, .value = value});
}

bool PeerChannel::sendEager(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall) {
  if (!hasRoom() || !writer_.hasRoom(bytes.size(), word(kEmptiedWord))) return false;
  uint64_t position = writer_.filled();
  writer_.write(bytes, passesBefore, endsCall);
  while (position != writer_.filled()) {
    const uint64_t at = position % kRingBytes;
    const uint64_t part = std::min({writer_.filled() - position, kRingBytes - at, rma::kMostInlineBytes});
    put({kRingsWindow, ringOf(rank_, true) + at}, {kRingsWindow, ringOf(peer_, false) + at}, part);
    position += part;
  }
  signal(kFilledWord, position);
  return true;
}

// A thread that removes a window serves the peers too, so the ring may have filled since the last progress.
const EagerMessage* PeerChannel::nextEager() {
  if (reader_.next() == nullptr) reader_.read(word(kFilledWord), /*mostCallsHeld=*/1);
  return reader_.next();
}

void PeerChannel::leave() {
  if (!isOpen()) return;
  post({rma::Operation::kLeave});
  hasLeft_ = true;
}

void PeerChannel::throwIfPeerIsGone() const {
  rma::check(status_.receiveFailure);
  if (!status_.hasLeft) return;
  throw Error(Fault::kRemote, "rank {} has destroyed its communicator; make the same calls on all ranks", peer_);
}

}  // namespace braid::offload
