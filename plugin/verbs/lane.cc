#include "verbs/lane.h"

#include "common/error.h"

namespace braid::verbs {
namespace {

// One note in so many asks for a completion, to free the send queue.
constexpr uint32_t kNoteSignalPeriod = Lane::kNotes / 2;

}  // namespace

Lane::Place::~Place() {
  queue->refund(sends);
  queue->releaseReceives(receives);
}

Lane::Lane(const Port& port, const QueuePair::Shape& shape, const NcclSettings& nccl)
    : place_(*port.nic, shape.receives),
      queuePair_(port, completions().get(), completions().sharedReceives(), shape, nccl) {
  completions().join(inbox_, queuePair_.get(), shape.receives);
}

Lane::~Lane() { stop(); }

// Destroying a queue pair would discard its completions, and the shared receives that they had used would be lost.
void Lane::stop() {
  if (std::exchange(stopped_, true)) return;
  queuePair_.stop();
  completions().leave(inbox_);
  queuePair_.reset();
}

void Lane::signal(ibv_send_wr& request, Tally tally) {
  request.wr_id = std::bit_cast<uint64_t>(tally);
  request.send_flags |= IBV_SEND_SIGNALED;
  place_.sends += tally.charged;
  completions().charge(tally.charged);
}

// A refused request is as good as lost: the lane is fenced, and it goes again on another.
void Lane::post(ibv_send_wr& chain) {
  if (refusal_ == 0) refusal_ = queuePair_.send(chain);
}

// Every request is charged, since a failing queue pair completes the unsignalled ones too.
void Lane::send(std::span<ibv_send_wr> chain, uint32_t slices) {
  signal(chain.back(), {static_cast<uint16_t>(chain.size()), static_cast<uint16_t>(slices)});
  notesUnconfirmed_ = false;
  post(chain.front());
}

void Lane::sendNote(ibv_send_wr& note) {
  if (++notesSent_ % kNoteSignalPeriod == 0) signal(note, {.charged = 1, .noteSignals = 1});
  ++notesOut_;
  notesUnconfirmed_ = true;
  post(note);
}

void Lane::ping() {
  if (pingsOut_ == kPings || !completions().hasRoom()) return;
  ++pingsOut_;
  ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE};
  signal(write, {.charged = 1, .pings = 1});
  notesUnconfirmed_ = false;
  post(write);
}

Pulse Lane::examine() {
  if (notesUnconfirmed_) ping();
  return {acknowledged_, place_.sends != 0};
}

void Lane::collect() {
  if (!completions().collect(inbox_, taken_)) throw Error(Fault::kRemote, "the peer sent more slices than it may");
}

// False if the completion concerns nobody else.
bool Lane::settle(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS || completion.wr_id == CompletionQueue::kReceive) return true;
  const auto tally = std::bit_cast<Tally>(completion.wr_id);
  place_.sends -= tally.charged;
  completions().refund(tally.charged);
  ++acknowledged_;
  notesOut_ -= tally.noteSignals * kNoteSignalPeriod;
  pingsOut_ -= tally.pings;
  return tally.charged > tally.noteSignals + tally.pings;
}

}  // namespace braid::verbs
