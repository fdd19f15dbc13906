#pragma once

#include "net/transport/tcp/control_channel.h"
#include "net/transport/tcp/stream.h"

namespace braid::tcp {

struct TcpLane final : Lane {
  explicit TcpLane(Socket connected) : socket(std::move(connected)) {}
  void reject() override { socket.abort(); }

  Socket socket;
};

// A route of TCP streams. A slice is a frame that is read straight into the peer's buffer, and one byte comes back.
class TcpTransport final : public Transport {
 public:
  // `posted` is null at the sender.
  TcpTransport(uint32_t route, std::shared_ptr<ControlChannel> channel, const PostedBuffers* posted, EventQueue& events,
               WorkerPool& pool, const SocketOptions& options);

  void attach(const LaneId& id, std::unique_ptr<Lane> lane, Completions& completions) override;
  void quiesce(Completions& completions) override;
  void halt() override;

  bool hasRoom() const override { return true; }
  void post(uint32_t lane, std::span<const Slice> slices) override;
  void poll(Completions& completions) override;
  void catchUp() override;
  // The processor has written the bytes, and a copy to the GPU is complete before its request is.
  bool flush(const std::byte* /*data*/, const Memory& /*memory*/) override { return false; }

  bool sendControl(ControlMessage message) override { return streams_[0]->sendControl(message); }
  Credit sendCredit(Credit credit) override;

  Sequence sendCts(Sequence first, bool urgent) override { return channel_->sendCts(first, urgent); }
  Sequence receiveCts(Sequence next, Sequence limit, CtsTable& table) override {
    return channel_->socketOn(route_) != nullptr ? channel_->receiveCts(next, limit, table) : next;
  }
  void updateCts(Sequence /*buffer*/, Cts& /*cts*/) override {}  // its CTS messages carry no keys
  void requestCts() override { channel_->requestCts(); }

  bool sendEager(const EagerMessage& message) override { return channel_->sendEager(message); }
  EagerProgress advanceEager(bool peerHasLeft) override { return channel_->advanceEager(peerHasLeft); }
  bool eagerIsReceived() override { return channel_->eagerIsReceived(); }

  AckProgress progress() override;
  bool sawLoss() override;
  void adaptTo(PathKind path) override;
  Hangup hangup() override { return channel_->socketOn(route_) != nullptr ? channel_->hangup() : Hangup::kNone; }

 private:
  bool isSender() const { return buffers_ == nullptr; }
  void collect(Stream& stream, Completions& completions);
  void await(int64_t more);

  const std::shared_ptr<ControlChannel> channel_;
  const PostedBuffers* const buffers_;
  EventQueue& events_;
  WorkerPool& pool_;
  const SocketOptions& options_;
  std::vector<std::unique_ptr<Stream>> streams_;  // by lane; some may be null
  PathKind path_ = PathKind::kNear;
  int64_t awaited_ = 0;  // the sender's slices in flight, and credit asked for
};

}  // namespace braid::tcp
