#pragma once

#include <span>

#include "lane/lanes.h"
#include "verbs/completion_queue.h"
#include "verbs/queue_pair.h"

namespace braid::verbs {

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

  // A chain of linked requests that ends in one completion, which brings `cookie` back.
  void send(std::span<ibv_send_wr> chain, uint32_t cookie);
  static uint32_t cookieOf(const ibv_wc& completion) { return static_cast<uint32_t>(completion.wr_id); }

  bool hasRoomForNotes(uint32_t count) const { return notesOut_ + count <= kNotes; }
  void sendNotes(std::span<ibv_send_wr> notes);

  // An empty write. One that gets through behind a lost packet also has that sent again at once.
  void ping();
  bool isWaiting() const { return signalledOut_ != 0 || notesUnconfirmed_; }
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

  void charge(uint32_t sends);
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
  uint32_t signalledOut_ = 0;
  uint32_t acknowledged_ = 0;
  int refusal_ = 0;
  bool notesUnconfirmed_ = false;
  bool stopped_ = false;
};

}  // namespace braid::verbs
