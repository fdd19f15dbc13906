#pragma once

#include <bit>
#include <span>

#include "lane/lanes.h"
#include "verbs/completion_queue.h"
#include "verbs/queue_pair.h"

namespace braid::verbs {

// Sets all that a driver reads of a write. Clearing the other three quarters of a request would cost more than that.
inline void prepareWrite(ibv_send_wr& request, ibv_sge* piece, uint64_t target, uint32_t key) {
  request.wr_id = 0;
  request.next = nullptr;
  request.sg_list = piece;
  request.num_sge = piece != nullptr ? 1 : 0;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = 0;
  request.imm_data = 0;
  request.wr.rdma.remote_addr = target;
  request.wr.rdma.rkey = key;
}

// A queue pair, and its place on the NIC's completion queue.
class Lane {
 public:
  // Notes are the writes that nobody waits for: adverts, asks and grants. A lane that sends them needs this many
  // places.
  static constexpr uint32_t kNotes = 96;
  // And every lane needs these for pings, which may be lost one after another.
  static constexpr uint32_t kPings = 24;

  Lane(const Port& port, const QueuePair::Shape& shape, const NcclSettings& nccl);
  ~Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  QueuePair& queuePair() { return queuePair_; }
  CompletionQueue& completions() const { return *place_.queue; }

  void attach(CompletionQueue::Bell bell) { completions().attach(inbox_, bell); }

  // A chain of linked requests that ends in one completion. Later chains may end in the same.
  void send(std::span<ibv_send_wr> chain, uint32_t slices);
  static uint32_t slicesOf(const ibv_wc& completion) { return std::bit_cast<Tally>(completion.wr_id).slices; }

  bool hasRoomForNote() const { return notesOut_ < kNotes; }
  void sendNote(ibv_send_wr& note);

  // An empty write. One that gets through behind a lost packet also has that sent again at once.
  void ping();
  bool isWaiting() const { return place_.sends != 0 || notesUnconfirmed_; }
  // Notes bring no completion as a rule, so this pings behind them.
  Pulse examine();
  // The error of a post that the NIC has refused, or 0.
  int refusal() const { return refusal_; }

  // Hands on what the completion queue has sorted for it, failures included.
  template <typename Handler>
  void take(Handler handle) {
    if (!inbox_.occupied()) return;
    collect();
    for (const ibv_wc& completion : taken_) {
      if (settle(completion)) handle(completion);
    }
  }

  // Ends all traffic. What had completed before can still be taken.
  void stop();

 private:
  // The `wr_id` of a signalled request. Those of several add up.
  struct Tally {
    uint16_t charged = 0;
    uint16_t slices = 0;
    uint16_t noteSignals = 0;
    uint16_t pings = 0;
  };

  // Room on a completion queue.
  struct Place {
    Place(Nic& nic, uint32_t ownReceives) : queue(nic.completionsFor(ownReceives)), receives(ownReceives) {}
    ~Place();
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;

    const std::shared_ptr<CompletionQueue> queue;
    const uint32_t receives;
    uint32_t sends = 0;
  };

  void signal(ibv_send_wr& request, Tally tally);
  void post(ibv_send_wr& chain);
  void collect();
  bool settle(const ibv_wc& completion);

  Place place_;
  QueuePair queuePair_;
  CompletionQueue::Inbox inbox_;
  std::vector<ibv_wc> taken_;
  uint32_t notesOut_ = 0;
  uint32_t notesSent_ = 0;
  uint32_t pingsOut_ = 0;
  uint32_t acknowledged_ = 0;
  int refusal_ = 0;
  bool notesUnconfirmed_ = false;
  bool stopped_ = false;
};

}  // namespace braid::verbs
