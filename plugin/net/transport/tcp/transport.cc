#include "net/transport/tcp/transport.h"

namespace braid::tcp {

// Slices stay small enough for one large message to keep several workers busy.
TcpTransport::TcpTransport(uint32_t route, std::shared_ptr<ControlChannel> channel, const PostedBuffers* posted,
                           EventQueue& events, WorkerPool& pool, const SocketOptions& options)
    : Transport(route, {.maxSliceBytes = 256 << 10,
                        .sliceCost = std::chrono::microseconds(15),
                        .eagerBytes = channel->eagerLimit(),
                        .outlivesExit = true,
                        .hasControlLane = true}),
      channel_(std::move(channel)),
      buffers_(posted),
      events_(events),
      pool_(pool),
      options_(options) {}

void TcpTransport::post(uint32_t lane, std::span<const Slice> slices) {
  channel_->requestCts();
  static_cast<SendStream&>(*streams_[lane]).post(slices, /*alone=*/channel_->busyRoutes() == 0);
  await(static_cast<int64_t>(slices.size()));
}

Credit TcpTransport::sendCredit(Credit credit) {
  if (isSender()) {
    channel_->requestCts();
    await(credit);
  }
  return streams_[0]->sendCredit(credit);
}

void TcpTransport::await(int64_t more) {
  awaited_ += more;
  channel_->setBusy(route_, awaited_ != 0);
}

// A comm polls all its routes in a row, and one system call serves them all. So only the first helps the workers. While
// a receiver expects eager messages, the tick is soon enough for that.
void TcpTransport::poll(Completions& completions) {
  if (!isSender() && (channel_->socketOn(route_) != nullptr || !channel_->hasSocket())) channel_->poll(completions);
  const RouteMask polled = !isSender() ? channel_->openRoutes : channel_->busyRoutes();
  if (polled == 0) return;
  if (std::countr_zero(polled) == route_ && (isSender() || !channel_->expectsEager())) pool_.assist();
  for (const auto& stream : streams_) {
    if (stream) collect(*stream, completions);
  }
}

void TcpTransport::catchUp() {
  for (const auto& stream : streams_) {
    if (stream) stream->catchUp();
  }
}

void TcpTransport::collect(Stream& stream, Completions& completions) {
  const size_t before = completions.size();
  stream.collect(completions);
  for (const Completion& completion : std::span(completions).subspan(before)) {
    if (isSender()) await(-int64_t{completion.count});
    if (completion.kind == Completion::kArrived) ++arrivals_[completion.lane];
  }
}

void TcpTransport::attach(const LaneId& id, std::unique_ptr<Lane> lane, Completions& completions) {
  Socket socket = std::move(static_cast<TcpLane&>(*lane).socket);
  if (path_ != PathKind::kNear) options_.adaptTo(path_, socket.descriptor());
  if (id.lane == kControlLane) return channel_->attach(id, std::move(socket), completions);
  if (id.lane >= streams_.size()) streams_.resize(id.lane + 1);
  std::unique_ptr<Stream>& stream = streams_[id.lane];
  if (stream) {
    stream->halt();
    collect(*stream, completions);
  }
  if (!isSender()) {
    stream = std::make_unique<RecvStream>(std::move(socket), id, events_, *buffers_);
  } else {
    stream = std::make_unique<SendStream>(std::move(socket), id, events_);
  }
  stream->start(pool_);
  channel_->openRoutes |= bit(route_);
}

void TcpTransport::quiesce(Completions& completions) {
  channel_->onQuiesce(route_, completions);
  for (const auto& stream : std::exchange(streams_, {})) {
    if (!stream) continue;
    stream->abort();
    collect(*stream, completions);
  }
  await(-awaited_);
  channel_->openRoutes &= ~bit(route_);
}

// The control channel ends first, so that the peer takes the lanes' ends for what they are.
void TcpTransport::halt() {
  channel_->halt();
  for (const auto& stream : streams_) {
    if (stream) stream->halt();
  }
}

AckProgress TcpTransport::progress() {
  AckProgress progress{.peerHasAcks = true};
  for (size_t lane = 0; lane < streams_.size(); ++lane) {
    if (streams_[lane]) progress.lanes[lane] = progressOf(streams_[lane]->descriptor());
    progress.peerHasAcks &= !progress.lanes[lane].waiting;
  }
  if (const Socket* socket = channel_->socketOn(route_))
    progress.lanes[kControlLane] = progressOf(socket->descriptor());
  for (const auto& lane : progress.lanes) progress.fromPeer += lane.acknowledged;
  return progress;
}

bool TcpTransport::sawLoss() {
  bool lost = channel_->sawLoss(route_);
  for (const auto& stream : streams_) lost |= stream && static_cast<SendStream&>(*stream).sawLoss();
  return lost;
}

void TcpTransport::adaptTo(PathKind path) {
  if (std::exchange(path_, path) == path) return;
  if (const Socket* socket = channel_->socketOn(route_)) options_.adaptTo(path, socket->descriptor());
  for (const auto& stream : streams_) {
    if (stream) options_.adaptTo(path, stream->descriptor());
  }
}

}  // namespace braid::tcp
