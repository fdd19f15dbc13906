#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "common/brief_lock.h"
#include "common/limits.h"
#include "route/window.h"

namespace braid {

// Decides which peers may send to one rail, for all of the process's connections: the group.
//
// A sender that has a message and its advert asks for credit. Peers get it in turn, a quantum at a time, while what is
// on its way fits the window. So no credit goes to a peer that has nothing to send. Credit that a peer is slow to use
// stops counting, and that peer gets no more until it has caught up.
//
// A buffer is prepaid, and needs no asking, if its peer is the only one expected or if the window has room for it.
// Nor need a sender ask whose NIC takes turns among as many connections as this rail hears from. Such senders cannot
// overfill it together, and in an even all-to-all any waiting at all is time lost.
class Gate {
  struct Peer;

 public:
  // One connection's dealings with the gate. Its calls come from one thread at a time.
  class Claim {
   public:
    Claim(Gate& gate, uint64_t peer);
    ~Claim();
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

    // A buffer that is too large to be free.
    Crowd open(uint32_t capacity);
    void close(uint32_t capacity, bool prepaid);

    // False if the peer has asked for more than it may.
    bool ask(Credit credit, Time now);
    [[gnu::noinline]] void spend(Credit credit, Time now);
    // Bytes that came without credit.
    void hear(uint32_t bytes) { gate_.heard_.fetch_add(bytes, std::memory_order_relaxed); }

    // Takes the credit that has been granted since the last call.
    Credit collect(Time now);
    // Takes all that was asked for. For a connection that is not being polled, and would hold up its turn.
    Credit collectAll(Time now);
    // The sender has lost its lanes, and its credit with them.
    void forgetCredit();
    bool unanswered() const { return unanswered_ != 0; }

   private:
    friend class Gate;

    void release(uint32_t buffers, uint64_t prepaid);

    Gate& gate_;
    Credit unanswered_ = 0;
    std::atomic<Credit> granted_{0};

    // Under the gate's lock.
    Credit wanted_ = 0;
    int64_t held_ = 0;  // below zero if the sender has tired of waiting, and sent first
    uint32_t buffers_ = 0;
    uint64_t prepaid_ = 0;
    uint64_t lastTurn_ = 0;

    Peer& peer_;  // last, since joining shows all of the above to other threads
  };

  // With no `fixedWidth`, the window decides how many peers are admitted.
  Gate(const Window::Rail& rail, std::optional<int> fixedWidth) : rail_(rail), fixedWidth_(fixedWidth), window_(rail) {}

  Caution* caution() const { return rail_.caution; }

  // NCCL's forecast of how many peers will send at once.
  void expect(int peers) { expectsMany_.store(peers > 1, std::memory_order_relaxed); }

 private:
  // A peer is in one of the gate's lists, or in none. Each list node is made once, so nothing allocates later.
  class Place {
   public:
    explicit Place(Peer& peer) : outside_{&peer}, node_(outside_.begin()) {}
    bool taken() const { return outside_.empty(); }
    void goToBack(std::list<Peer*>& list) { list.splice(list.end(), taken() ? list : outside_, node_); }
    void leave(std::list<Peer*>& list) {
      if (taken()) outside_.splice(outside_.end(), list, node_);
    }

   private:
    std::list<Peer*> outside_;
    std::list<Peer*>::iterator node_;
  };

  struct Peer {
    explicit Peer(uint64_t identity) : id(identity) {}

    const uint64_t id;
    std::list<Claim*> claims;
    uint32_t buffers = 0;
    uint64_t wanted = 0;
    uint64_t held = 0;
    Time since{};        // its last progress with the credit that it holds
    bool fresh = false;  // `since` is the time of a grant
    Place inLine{*this};
    Place inGroup{*this};  // not once it is overdue
  };

  bool mayPrepay(const Peer& peer, Credit credit) const;
  Peer& join(Claim& claim, uint64_t id);
  void admit(Time now);
  void dropOverdue(Time now);
  void grant(Claim& claim, Credit credit, Time now);
  void hold(Claim& claim, int64_t change, Time now);
  void lineUp(Peer& peer);
  void noteTurnaround(double seconds);
  Duration lease() const;
  Crowd crowd() const;
  uint64_t room() const;
  Credit quantum() const;

  const Window::Rail rail_;
  const std::optional<int> fixedWidth_;
  std::atomic<uint64_t> heard_{0};
  std::atomic<bool> expectsMany_{false};
  std::atomic<Time> nextOverdue_{Time::max()};

  BriefLock mutex_;
  Window window_;
  std::map<uint64_t, Peer> peers_;
  std::list<Peer*> line_;
  std::list<Peer*> group_;  // the longest without progress first
  uint64_t load_ = 0;       // the group's credit
  uint64_t prepaid_ = 0;
  uint64_t turns_ = 0;
  uint32_t peersExpected_ = 0;  // those with open buffers
  uint32_t claimsExpected_ = 0;
  const Peer* lastServed_ = nullptr;
  Time countedUntil_{};
  std::optional<double> turnaround_;
};

}  // namespace braid
