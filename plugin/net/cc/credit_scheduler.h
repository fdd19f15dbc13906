#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "common/brief_lock.h"
#include "common/limits.h"
#include "net/cc/congestion_window.h"

namespace braid {

// Receiver-driven grants against incast. It decides which peers may send to one rail, for all of the process's
// connections. The peers that hold credit at one time are the group.
//
// A sender that has a message and its CTS asks for credit. Peers get it in turn, a quantum at a time, while what is
// on its way fits the window. So no credit goes to a peer that has nothing to send. Credit that a peer is slow to use
// stops counting, and that peer gets no more until it has caught up.
//
// A buffer is pregranted, and needs no asking, if its peer is the only one expected or if the window has room for it.
// Nor need a sender ask whose NIC takes turns among as many connections as this rail hears from. Such senders cannot
// overfill it together, and in an even all-to-all any waiting at all is time lost.
class CreditScheduler {
  struct SendingPeer;

 public:
  // One connection's dealings with the scheduler. Its calls come from one thread at a time.
  class Account {
   public:
    Account(CreditScheduler& scheduler, uint64_t peer);
    ~Account();
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;

    // These two are for a buffer that is too large to go unscheduled.
    CreditTerms open(uint32_t capacity);
    void close(uint32_t capacity, bool pregranted);

    // False if the peer has asked for more than it may.
    bool ask(Credit credit, Time now);
    [[gnu::noinline]] void spend(Credit credit, Time now);
    // Bytes that came without credit.
    void onUnscheduled(uint32_t bytes) { scheduler_.unscheduled_.fetch_add(bytes, std::memory_order_relaxed); }

    // Takes the credit that has been granted since the last call.
    Credit takeGrants(Time now);
    // Takes all that was asked for. For a connection that is not being polled, and would hold up its turn.
    Credit grantAll(Time now);
    // The sender has lost its lanes, and its credit with them.
    void forgetCredit();
    bool unanswered() const { return unanswered_ != 0; }

   private:
    friend class CreditScheduler;

    void release(uint32_t buffers, uint64_t pregranted);

    CreditScheduler& scheduler_;
    Credit unanswered_ = 0;
    std::atomic<Credit> granted_{0};

    // These are under the scheduler's lock.
    Credit wanted_ = 0;
    int64_t held_ = 0;  // below zero if the sender has tired of waiting, and sent first
    uint32_t buffers_ = 0;
    uint64_t pregranted_ = 0;
    uint64_t lastTurn_ = 0;

    SendingPeer& peer_;  // last, since joining shows all of the above to other threads
  };

  // With no `fixedWidth`, the window decides how many peers are admitted.
  CreditScheduler(const LinkModel& link, std::optional<int> fixedWidth) : fixedWidth_(fixedWidth), window_(link) {}

  // NCCL's forecast of how many peers will send at once.
  void expect(int peers) { forecast_.store(peers, std::memory_order_relaxed); }

 private:
  // A peer is in one of the scheduler's lists, or in none. Each list node is made once, so nothing allocates later.
  class ListNode {
   public:
    explicit ListNode(SendingPeer& peer) : outside_{&peer}, node_(outside_.begin()) {}
    bool taken() const { return outside_.empty(); }
    void goToBack(std::list<SendingPeer*>& list) { list.splice(list.end(), taken() ? list : outside_, node_); }
    void leave(std::list<SendingPeer*>& list) {
      if (taken()) outside_.splice(outside_.end(), list, node_);
    }

   private:
    std::list<SendingPeer*> outside_;
    std::list<SendingPeer*>::iterator node_;
  };

  struct SendingPeer {
    explicit SendingPeer(uint64_t identity) : id(identity) {}

    const uint64_t id;
    std::list<Account*> accounts;
    uint32_t buffers = 0;
    uint64_t wanted = 0;
    uint64_t held = 0;
    Time since{};        // its last progress with the credit that it holds
    bool fresh = false;  // `since` is the time of a grant
    ListNode inWaiting{*this};
    ListNode inGroup{*this};  // not once it is overdue
  };

  bool mayPregrant(const SendingPeer& peer, Credit credit) const;
  SendingPeer& join(Account& account, uint64_t id);
  void admit(Time now);
  void dropOverdue(Time now);
  void grant(Account& account, Credit credit, Time now);
  void hold(Account& account, int64_t change, Time now);
  void requeue(SendingPeer& peer);
  void onRtt(double seconds);
  Duration lease() const;
  CreditTerms termsForAsking() const;
  uint64_t room() const;
  Credit quantum() const;

  const std::optional<int> fixedWidth_;
  std::atomic<uint64_t> unscheduled_{0};
  std::atomic<int> forecast_{0};
  std::atomic<Time> nextOverdue_{Time::max()};

  BriefLock mutex_;
  CongestionWindow window_;
  std::map<uint64_t, SendingPeer> peers_;
  std::list<SendingPeer*> waiting_;
  std::list<SendingPeer*> group_;  // the longest without progress first
  uint64_t load_ = 0;              // the group's credit
  uint64_t pregranted_ = 0;
  uint64_t turns_ = 0;
  uint32_t peersExpected_ = 0;  // those with open buffers
  uint32_t accountsExpected_ = 0;
  const SendingPeer* lastServed_ = nullptr;
  Time countedUntil_{};
  std::optional<double> rtt_;
};

}  // namespace braid
