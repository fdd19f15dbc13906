#pragma once

#include "net/transport/tcp/eager_receiver.h"
#include "net/transport/tcp/eager_sender.h"
#include "net/transport/tcp/tcp_info.h"
#include "net/transport/tcp/worker_pool.h"

namespace braid::tcp {

// The stream for what needs no worker: CTS messages one way, and eager messages the other. All TCP routes of a
// connection share it, and the comm's own thread drives it.
//
// At first its socket is the handshake's. That counts as the control lane of one route, and ends when that route is
// quiesced. The sender then opens another, on which both ends repeat what may have been lost.
class ControlChannel {
 public:
  // `posted` is null at the sender.
  ControlChannel(uint32_t eagerLimit, const PostedBuffers* posted, EventQueue& events, WorkerPool& pool);
  ~ControlChannel() { setSending(false); }

  void attach(const LaneId& id, Socket socket, Completions& completions);
  void onQuiesce(uint32_t route, Completions& completions);
  bool hasSocket() const { return stream_.has_value(); }
  // Returns the socket if it is on that route, and otherwise null.
  const Socket* socketOn(uint32_t route) const {
    return stream_ && stream_->id.route == route ? &stream_->socket : nullptr;
  }
  void halt();
  Hangup hangup();

  // The sender's calls, as in Transport.
  Sequence receiveCts(Sequence next, Sequence limit, CtsTable& table);
  void requestCts();
  bool sendEager(const EagerMessage& message);
  EagerProgress advanceEager(bool peerHasLeft);
  bool eagerIsReceived();
  bool sawLoss(uint32_t route) {
    return socketOn(route) != nullptr && stream_->losses.sawLoss(stream_->socket.descriptor());
  }

  // The receiver's.
  Sequence sendCts(Sequence first, bool urgent);
  void poll(Completions& completions);
  bool expectsEager() const { return receiver_->expectsMore; }

  uint32_t eagerLimit() const { return eagerLimit_; }

  // The routes that have lanes. The transports keep this up to date.
  RouteMask openRoutes = 0;
  // Those that await an acknowledgement or credit.
  RouteMask busyRoutes() const { return busyRoutes_; }
  void setBusy(uint32_t route, bool busy);

 private:
  // One socket, and the CtsFrames that are buffered for it.
  struct BufferedSocket {
    Socket socket;
    LaneId id;
    std::vector<std::byte> frames;
    LossDetector losses;
    Hangup ending = Hangup::kNone;
    bool writeFailed = false;
    bool readFailed = false;
  };

  void abort(Completions& completions);
  void attempt(bool& failed, auto call);
  void onError(const StreamError& error);
  bool prefersEager(const EagerMessage& message) const;
  void setSending(bool sending);
  void confirm(bool urgent);
  void append(const CtsFrame& frame);

  const uint32_t eagerLimit_;
  const PostedBuffers* const buffers_;
  EventQueue& events_;
  WorkerPool& pool_;
  std::optional<BufferedSocket> stream_;

  // The sender's.
  std::optional<EagerSender> sender_;
  RouteMask busyRoutes_ = 0;
  bool sending_ = false;
  uint32_t streak_ = 0;  // of eager messages

  // The receiver's.
  std::optional<EagerReceiver> receiver_;
  std::optional<Sequence> ctsEnd_;  // of those that this socket has been given
  bool holdsNeededCts_ = false;     // for a buffer that an eager message may not fill
  std::optional<uint32_t> confirmed_ = 0;
};

}  // namespace braid::tcp
