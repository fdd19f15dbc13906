// The two ends of one TCP lane. The pool moves the bytes; the connection only hands slices over.
#pragma once

#include <optional>

#include "common/error.h"
#include "common/ring.h"
#include "lane/lanes.h"
#include "tcp/frames.h"
#include "tcp/loss.h"
#include "tcp/socket.h"
#include "tcp/worker_pool.h"

namespace braid::tcp {

class Lane : public WorkerPool::Stream {
 public:
  void start(WorkerPool& pool) { membership_.emplace(pool, *this, socket_.fd()); }
  // After either, no worker touches it. The first ends the stream in good order.
  void halt();
  void abort();

  const Descriptor& descriptor() const { return socket_.descriptor(); }

 protected:
  Lane(Socket socket, const Place& place, Mailbox& mailbox)
      : socket_(std::move(socket)), place_(place), mailbox_(mailbox) {}
  ~Lane() = default;

  static uint32_t takeAll(std::atomic<uint32_t>& count) {
    return count.load(std::memory_order_relaxed) == 0 ? 0 : count.exchange(0);
  }

  virtual void move() = 0;
  void leavePool() { membership_.reset(); }
  void kick() { membership_->kick(); }
  void lendAHand() { membership_->lendAHand(); }

  // For the pump. It makes no system call unless an event has come since the socket was last found empty.
  size_t receive(std::span<const iovec> parts);
  size_t receive(std::span<std::byte> bytes) { return receive(std::array{iovec{bytes.data(), bytes.size()}}); }
  void readOnceMore() { readable_ = true; }
  // For a lane that has left the pool, and so gets no events.
  void readWithoutEvents() { ended_ = true; }

  // Throws if the peer has broken the protocol. A stream that merely breaks is reported to the mailbox.
  void throwIfViolated() const {
    if (violated_.load(std::memory_order_acquire)) throw Error(*violation_);
  }
  // Only a route's first lane carries notes, so only that has anything to hear while it is idle.
  bool isFirst() const { return place_.lane == 0; }
  void onNote(uint32_t bits) { mailbox_.post(Note::decode(bits), place_.route); }
  void onBreakage(const Breakage& breakage) { mailbox_.postFault(place_.route, breakage.what()); }

  const Socket socket_;

 private:
  void pump(uint32_t events) noexcept final;

  const Place place_;
  Mailbox& mailbox_;

  // The pump's own.
  bool stopped_ = false;
  bool readable_ = true;
  bool ended_ = false;  // an end behind the last byte makes no event of its own

  std::optional<Error> violation_;
  std::atomic<bool> violated_{false};
  std::optional<WorkerPool::Membership> membership_;
};

class OutboundLane final : public Lane {
 public:
  OutboundLane(Socket socket, const Place& place, Mailbox& mailbox) : Lane(std::move(socket), place, mailbox) {}
  ~OutboundLane() { halt(); }

  // `alone`: its connection has nothing else under way.
  void post(std::span<const Slice> chain, bool alone);
  // Reads the answers that have come, first: a receiver that has closed cannot repeat them.
  void abort();
  bool tell(Note note);

  // How many more slices the peer has acknowledged.
  uint32_t takeDelivered();

  bool sawLoss() { return losses_.sawLoss(socket_.descriptor()); }
  // With the next frame.
  void reportCaution(uint32_t level) { caution_ = level; }

  void ask(Credit credit);
  Credit takeGranted() { return takeAll(granted_); }

 private:
  void move() override;
  bool startFrame();
  bool writeFrame();
  void readAnswers();
  void readNoteMark(uint8_t mark);

  uint32_t reported_ = 0;
  LossWatch losses_;
  std::atomic<uint32_t> caution_{0};
  Handoff<Slice, kMaxSlicesPerLane> queue_;
  Handoff<uint32_t, 64> notes_;
  std::atomic<uint32_t> acknowledged_{0};
  std::atomic<Credit> unasked_{0};
  std::atomic<Credit> granted_{0};

  // The pump's own.
  std::optional<SliceFrame> writing_;
  const std::byte* payload_ = nullptr;
  uint64_t ungranted_ = 0;
  size_t written_ = 0;
  uint32_t finished_ = 0;
  uint32_t note_ = 0;
  uint32_t noteMarks_ = 0;
};

// The buffers that a connection's lanes may write to.
class Targets {
 public:
  void open(Sequence buffer, const Advert& advert);
  void close(Sequence buffer);

  // Where a slice goes. Throws unless all of it lies in an open buffer.
  std::byte* locate(const SliceFrame& frame) const;

 private:
  static constexpr uint64_t kClosed = UINT64_MAX;

  struct Target {
    std::atomic<uint64_t> identity{kClosed};  // the sequence above the capacity
    std::atomic<uint64_t> address{0};
  };

  std::array<Target, kMaxMessages> targets_;
};

class InboundLane final : public Lane {
 public:
  InboundLane(Socket socket, const Place& place, Mailbox& mailbox, const Targets& targets)
      : Lane(std::move(socket), place, mailbox), targets_(targets) {}
  ~InboundLane() { halt(); }

  bool takeArrival(Arrival& arrival);
  // After halt() or abort().
  bool takeLeftover(Arrival& arrival);

  Credit takeAsked() { return takeAll(asked_); }
  uint32_t takeCaution() { return takeAll(caution_); }
  // Returns how much of it has left.
  Credit grant(Credit credit);
  bool tell(Note note);

 private:
  size_t sendMarks(std::span<const std::byte> marks);
  void move() override;
  bool readFrame();
  bool readPayload();
  void acknowledge();

  const Targets& targets_;
  Handoff<Arrival, 2 * kMaxSlicesPerLane> arrivals_;
  std::atomic<bool> blocked_{false};  // `arrivals_` was full
  std::atomic<bool> mute_{false};     // sending has failed, and each further try could wait for memory
  std::atomic<Credit> asked_{0};
  std::atomic<uint32_t> caution_{0};

  // The pump's own.
  SliceFrame frame_{};
  size_t frameBytes_ = 0;
  std::optional<Arrival> reading_;
  std::span<std::byte> unread_;
  size_t owed_ = 0;
};

}  // namespace braid::tcp
