// A reliable connected queue pair. queue_pair.cc has its state machine, requester.cc what it sends, and responder.cc
// what it receives. All calls need the NIC's lock.
#pragma once

#include "medium.h"
#include "objects.h"

namespace braid::sim {

class QueuePair : public ibv_qp {
 public:
  QueuePair(ibv_pd& domain, const ibv_qp_init_attr& init);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  void modify(const ibv_qp_attr& wanted, int mask);
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& init) const;
  ibv_ece ece() const { return {kVendorId, eceOptions_, 0}; }
  void setEce(ibv_ece& wanted);
  void post(const ibv_send_wr& work);
  void post(const ibv_recv_wr& work);

  // For the medium.
  void wake();
  void onTimeout();
  // A write's payload is null if the medium left it behind.
  void receive(const Packet& packet, const std::byte* payload) {
    packet.isRequest() ? onRequest(packet, payload) : onAnswer(packet, payload);
  }
  // Copies out the payload of the packet that is being sent.
  void fill(std::byte* payload) const;
  bool needsPeer() const { return !sends_.pending.empty() && phase_ != Phase::kGivingUp; }
  void giveUp();

  Device& device() const { return device_; }
  // For the NIC: the device has failed, or its GID table has changed.
  void onDeviceChange();

 private:
  struct SendRequest {
    uint64_t id;
    ibv_wr_opcode opcode;
    bool signalled;
    __be32 immediate;
    uint64_t address;
    uint32_t rkey;
    uint32_t length;
    Time ready;
    std::vector<ibv_sge> list;
    std::vector<std::byte> inlined;
    uint32_t psn;  // of its first packet
  };

  // Requests are numbered as they are posted. One leaves `pending` when it finishes, but holds its slot until a
  // completion at or after it is polled.
  struct SendQueue {
    std::deque<SendRequest> pending;
    uint64_t finished = 0;
    uint64_t reported = 0;
    uint32_t slotsInUse = 0;

    uint64_t posted() const { return finished + pending.size(); }
  };

  enum class Phase {
    kIdle,        // nothing to send, or a bad request waits for the ones before it
    kBooked,      // the next packet waits for its turn on the links
    kReading,     // waits for a read's data
    kBackingOff,  // waits to send again
    kGivingUp,    // waits out the last retries
  };

  // queue_pair.cc
  void requireValid(const ibv_qp_attr& wanted, int mask) const;
  void reset();
  void enterError();
  void explain(const std::string& what) const;
  void complete(ibv_cq* cq, ibv_wc completion, uint32_t* slotsInUse, uint32_t slots);
  uint64_t pinnedBytes() const;

  // requester.cc
  bool isLoopback() const { return attributes_.dest_qp_num == qp_num && path_.local == path_.remote; }
  const SendRequest& nextRequest() const { return sends_.pending[nextMessage_ - sends_.finished]; }
  void enter(Phase phase, Time until = kNever);
  void bookNext();
  void transmit();
  Packet nextPacket() const;
  void onAnswer(const Packet& packet, const std::byte* payload);
  void onReadData(const Packet& packet, const std::byte* payload);
  void onIgnored(const Packet& packet);
  uint32_t psnAfter(const SendRequest& request) const;
  void acknowledgeBefore(uint64_t message);
  void goBack(uint64_t message, uint32_t offset, Time delay);
  void setTimer();
  void stopTimer();
  Time ackTimeouts(int count) const;
  void finishSend(ibv_wc_status status);
  void failSend(ibv_wc_status status, const char* why);

  // responder.cc
  void onRequest(const Packet& packet, const std::byte* payload);
  void onOutOfSequence(const Packet& packet);
  void serveWrite(const Packet& packet, const std::byte* payload);
  void serveSend(const Packet& packet, const std::byte* payload);
  void serveRead(const Packet& packet);
  std::optional<Place> admitRemoteAccess(const Packet& packet, unsigned right);
  bool requireReceive(const Packet& packet);
  void expectAfter(const Packet& packet);
  void accept(const Packet& packet);
  void reject(const Packet& packet, ibv_wc_status status, const char* why);
  void finishReceive(ibv_wc completion);
  void flushReceives();

  Nic& nic_;
  Device& device_;
  Flow::Handle flow_;
  bool signalAll_;
  uint32_t eceOptions_;
  ibv_qp_attr attributes_{};  // qp_state is the true state; ibv_qp::state, as in rdma-core, is the last one asked for
  Path path_;
  bool onSecondMember_ = false;
  bool stranded_ = false;  // its device or its source address has gone, so it neither sends nor hears

  SendQueue sends_;
  Phase phase_ = Phase::kIdle;
  uint64_t nextMessage_ = 0;  // with attributes_.sq_psn, the next packet
  uint32_t nextOffset_ = 0;
  uint32_t nextLength_ = 0;
  uint32_t attempt_ = 0;
  uint32_t firstAttempt_ = 0;   // of this connection
  uint64_t doubtedBefore_ = 0;  // messages before this one may have lost a packet or an answer
  uint32_t doubtedAttempt_ = 0;
  bool timerRuns_ = false;
  int timeouts_ = 0;
  int rnrWaits_ = 0;

  ReceiveQueue ownReceives_;
  ReceiveQueue& receives_;
  std::optional<ReceiveRequest> receiving_;  // taken by the message that is arriving
  uint32_t psnsAccepted_ = 0;                // up to kPsnWindow
  bool nakSent_ = false;                     // for the PSN that is expected
};

}  // namespace braid::sim
