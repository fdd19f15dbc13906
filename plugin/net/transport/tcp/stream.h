// The two ends of one TCP lane. The worker pool moves the bytes, and the comm's thread only hands slices over.
#pragma once

#include "common/ring.h"
#include "net/transport/tcp/frames.h"
#include "net/transport/tcp/socket.h"
#include "net/transport/tcp/tcp_info.h"
#include "net/transport/tcp/worker_pool.h"

namespace braid::tcp {

class Stream : public WorkerPool::Job {
 public:
  virtual ~Stream() = default;

  void start(WorkerPool& pool) { registration_.emplace(pool, *this, socket_.fd()); }
  void catchUp() { registration_->runNow(); }
  // After either of these, no worker touches it. The first ends the stream in good order, and the second resets it.
  void halt();
  virtual void abort();

  // Reports what has happened since the last call. Throws if the peer has broken the protocol.
  virtual void collect(Completions& completions) = 0;
  virtual bool sendControl(ControlMessage message) = 0;
  virtual Credit sendCredit(Credit credit) = 0;

  const Descriptor& descriptor() const { return socket_.descriptor(); }

 protected:
  Stream(Socket socket, const LaneId& id, EventQueue& events) : socket_(std::move(socket)), id_(id), events_(events) {}

  // Moves bytes until it would block. One thread at a time runs it.
  virtual void move() = 0;

  // This makes no system call unless an event has come since the socket was last found empty.
  size_t receive(std::span<const iovec> parts);
  size_t receive(std::span<std::byte> bytes) { return receive(std::array{iovec{bytes.data(), bytes.size()}}); }
  // A stream that breaks takes all `size` bytes with it. What it has received may still be read, such as the last
  // acknowledgements of a peer that has closed.
  size_t send(const auto& bytes, size_t size);

  void report(Completions& completions, Completion completion) const;
  void reportCredit(Completions& completions);
  void throwIfViolated() const {
    if (violated_.load(std::memory_order_acquire)) throw Error(*violation_);
  }
  void onControl(uint32_t bits) { events_.push(ControlArrived{ControlMessage::decode(bits), id_.route}); }
  void onError(const StreamError& error) { events_.push(LaneFailed{id_, error.what()}); }

  const Socket socket_;
  const LaneId id_;
  std::optional<WorkerPool::Registration> registration_;
  std::atomic<Credit> credit_{0};  // that the peer has granted, or asked for
  // These belong to whoever runs move().
  bool readable_ = true;
  bool ended_ = false;  // an end behind the last byte makes no event of its own

 private:
  void pump(uint32_t events) noexcept final;

  EventQueue& events_;
  std::atomic<bool> mute_{false};  // sending has failed, and each further try could wait for memory
  bool stopped_ = false;
  std::optional<Error> violation_;
  std::atomic<bool> violated_{false};
};

class SendStream final : public Stream {
 public:
  SendStream(Socket socket, const LaneId& id, EventQueue& events) : Stream(std::move(socket), id, events) {}
  ~SendStream() override { halt(); }

  // `alone`: its connection has nothing else under way.
  void post(std::span<const Slice> slices, bool alone);
  bool sawLoss() { return losses_.sawLoss(socket_.descriptor()); }

  void abort() override;
  void collect(Completions& completions) override;
  bool sendControl(ControlMessage message) override;
  Credit sendCredit(Credit credit) override;

 private:
  struct Outgoing {
    SliceFrame frame;
    const std::byte* payload;
  };

  void move() override;
  bool startFrame();
  bool writeFrame();
  void readAcks();

  uint32_t reported_ = 0;
  LossDetector losses_;
  Handoff<Outgoing, kMaxSlicesPerLane> slices_;
  Handoff<Outgoing, 64> controls_;
  std::atomic<uint32_t> acknowledged_{0};
  std::atomic<Credit> unasked_{0};
  // These belong to whoever runs move().
  std::optional<Outgoing> writing_;
  size_t written_ = 0;
  uint32_t finished_ = 0;
  uint64_t ungranted_ = 0;
  uint32_t control_ = 0;
  uint32_t controlBytes_ = 0;
};

class RecvStream final : public Stream {
 public:
  RecvStream(Socket socket, const LaneId& id, EventQueue& events, const PostedBuffers& posted)
      : Stream(std::move(socket), id, events), posted_(posted) {}
  ~RecvStream() override { halt(); }

  void collect(Completions& completions) override;
  bool sendControl(ControlMessage message) override;
  Credit sendCredit(Credit credit) override;

 private:
  size_t sendAckBytes(std::span<const std::byte> bytes);
  void move() override;
  bool readFrame();
  std::byte* locate(const SliceFrame& frame) const;
  bool readPayload();
  void acknowledge(uint32_t slices);

  const PostedBuffers& posted_;
  Handoff<Completion, 2 * kMaxSlicesPerLane> arrivals_;
  std::atomic<bool> blocked_{false};  // `arrivals_` was full
  // These belong to whoever runs move().
  SliceFrame frame_{};
  size_t frameBytes_ = 0;
  std::optional<Completion> reading_;
  std::span<std::byte> unread_;
  size_t owed_ = 0;
};

}  // namespace braid::tcp
