#include "verbs/lane.h"

#include "base/error.h"

namespace braid::verbs {
namespace {

// One note in so many asks for a completion, to free the send queue.
constexpr uint32_t kNoteSignalPeriod = Lane::kNotes / 2;

// The `wr_id` of a signalled request holds what it was charged, above the caller's cookie.
constexpr uint64_t idOf(uint32_t charged, uint32_t cookie) { return uint64_t{charged} << 32 | cookie; }
constexpr uint64_t kNoteId = idOf(1, UINT32_MAX);
constexpr uint64_t kPingId = idOf(1, UINT32_MAX - 1);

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

void Lane::charge(uint32_t sends) {
  place_.sends += sends;
  completions().charge(sends);
  ++signalledOut_;
}

// A refused request is as good as lost: the lane is fenced, and it goes again on another.
void Lane::post(ibv_send_wr& chain) {
  if (refusal_ == 0) refusal_ = queuePair_.send(chain);
}

// Every request is charged, since a failing queue pair completes the unsignalled ones too.
void Lane::send(std::span<ibv_send_wr> chain, uint32_t cookie) {
  chain.back().wr_id = idOf(chain.size(), cookie);
  chain.back().send_flags = IBV_SEND_SIGNALED;
  charge(chain.size());
  notesUnconfirmed_ = false;
  post(chain.front());
}

void Lane::sendNotes(std::span<ibv_send_wr> notes) {
  for (ibv_send_wr& note : notes) {
    note.next = &note == &notes.back() ? nullptr : &note + 1;
    if (++notesSent_ % kNoteSignalPeriod != 0) continue;
    note.wr_id = kNoteId;
    note.send_flags = IBV_SEND_SIGNALED;
    charge(1);
  }
  notesOut_ += notes.size();
  notesUnconfirmed_ = true;
  post(notes.front());
}

void Lane::ping() {
  if (pingsOut_ == kPings || !completions().hasRoom()) return;
  ++pingsOut_;
  ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE};
  send({&write, 1}, static_cast<uint32_t>(kPingId));
}

Pulse Lane::examine() {
  if (notesUnconfirmed_) ping();
  return {acknowledged_, signalledOut_ != 0};
}

void Lane::collect() {
  if (!completions().collect(inbox_, taken_)) throw Error(Fault::kRemote, "the peer sent more slices than it may");
}

// False if the completion concerns nobody else.
bool Lane::settle(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS || completion.wr_id == CompletionQueue::kReceive) return true;
  const auto charged = static_cast<uint32_t>(completion.wr_id >> 32);
  place_.sends -= charged;
  completions().refund(charged);
  --signalledOut_;
  ++acknowledged_;
  if (completion.wr_id == kNoteId) notesOut_ -= kNoteSignalPeriod;
  if (completion.wr_id == kPingId) --pingsOut_;
  return completion.wr_id != kNoteId && completion.wr_id != kPingId;
}

}  // namespace braid::verbs
