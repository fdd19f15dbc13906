// The real-time medium: a thread that moves one process's packets to and from the other processes of a fabric.
#pragma once

#include <map>
#include <thread>

#include "nic.h"
#include "wire.h"

namespace braid::sim {

class LiveMedium final : public Medium {
 public:
  LiveMedium(Config config, std::span<Counters, kMaxPorts> counters);
  ~LiveMedium();

  Nic& nic() { return nic_; }
  std::string inboxPath() const { return wire_.inboxPath(); }

  Time now() const override { return sim::now(); }
  Flow::Handle openFlow(QueuePair& qp) override;
  void ringDoorbell() override;
  void catchUp() override;

 private:
  // Who must be woken, and when.
  using Agenda = std::multimap<Time, QueuePair*>;

  // It books one packet at a time on the links, and the next when that one leaves, so the queue pairs of a port take
  // turns, whichever processes they are in.
  class LiveFlow final : public Flow {
   public:
    LiveFlow(LiveMedium& medium, QueuePair& qp, uint32_t number) : medium_(medium), qp_(qp), number_(number) {}

    uint32_t number() const override { return number_; }
    void connect(const Path& path, uint32_t peer, uint32_t flowLabel) override;
    bool peerIsReachable() const override;
    uint32_t book(const Demand& demand) override;
    void wakeAt(Time time) override;
    void timeOutAt(Time time) override;
    bool reportsLosses() const override { return true; }
    Result send(const Packet& request) override;
    void answer(const Packet& answer, Place data) override;

    QueuePair& qp() const { return qp_; }
    // The peer's inbox may have room again.
    void unblock();
    // Starts the retries if the peer's process has ended. Returns whether the peer needs watching still.
    bool watchPeer();

   private:
    void close() override;
    bool isLoopback() const { return peer_ == number_ && path_.local == path_.remote; }

    LiveMedium& medium_;
    QueuePair& qp_;
    uint32_t number_;
    uint32_t peer_ = 0;
    Path path_;
    std::optional<Agenda::iterator> appointment_;
    std::optional<Agenda::iterator> timeout_;
    Time due_ = 0;  // of the latest packet booked
    bool blocked_ = false;
    bool paused_ = false;  // why it is blocked
    uint64_t peerTicket_ = 0;
  };

  void run();
  void work();
  void deliver(const Packet& packet, const std::byte* payload);
  void obeyOrders();
  // Marks a packet that its port loses.
  Packet departing(Packet packet) const;
  void arrive(const Packet& packet, const std::byte* payload);
  void reportSilence(const Packet& packet);
  void watchPeers();
  void checkPeers();
  bool peerIsPresent(Seat seat, uint64_t ticket);
  Time nextDeadline() const;
  LiveFlow* findFlow(uint32_t number);

  const Config config_;
  Fabric fabric_;
  Bell& bell_;
  Wire wire_;
  Agenda agenda_;
  Agenda timeouts_;
  std::unordered_map<uint32_t, LiveFlow> flows_;
  std::vector<uint32_t> blocked_;
  std::map<uint64_t, bool> presence_;  // by ticket, during one check
  size_t ordersObeyed_ = 0;
  std::array<Faults, kMaxPorts> faults_;
  std::array<std::vector<StoredPacket>, kMaxPorts> held_;  // by a pause
  uint16_t lastQpIndex_ = 0;
  bool moreMail_ = false;
  bool stopping_ = false;
  Time nextPeerCheck_ = kNever;
  Time threadWakesAt_ = kNever;

  // Let a poller see, without the lock, that there is nothing to do.
  std::atomic<uint32_t> ringsSeen_ = 0;
  std::atomic<Time> deadline_ = kNever;

  Nic nic_;
  std::thread thread_;
};

// The top byte of a queue pair's number is its process's seat.
constexpr Seat seatOf(uint32_t qpNumber) { return qpNumber >> 16; }

}  // namespace braid::sim
