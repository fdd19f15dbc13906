#pragma once

#include "net/transport/tcp/eager_window.h"
#include "net/transport/tcp/socket.h"
#include "net/transport/transport.h"

namespace braid::tcp {

// The stream for what cannot wait for a worker: CTS messages one way, and eager messages the other. All TCP routes of a
// connection share it, and the comm's own thread drives it.
//
// At first its socket is the handshake's. That counts as the control lane of one route, and ends when that route is
// quiesced. The sender then opens another, on which both ends repeat what may have been lost.
class ControlChannel {
 public:
  // `posted` is null at the sender.
  ControlChannel(uint32_t eagerLimit, const PostedBuffers* posted, EventQueue& events)
      : eagerLimit_(eagerLimit), buffers_(posted), events_(events) {}

  void attach(const LaneId& id, Socket socket);
  void onQuiesce(uint32_t route);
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
  bool eagerHasReached(EagerStage stage);

  // The receiver's.
  Sequence sendCts(Sequence first, bool urgent);
  void poll(Completions& completions);
  bool expectsEager() const { return expectsEager_; }

  uint32_t eagerLimit() const { return eagerLimit_; }

  // The transports keep these up to date: the routes that have lanes, and those that await an acknowledgement or
  // credit.
  RouteMask openRoutes = 0;
  RouteMask busyRoutes = 0;

 private:
  // One socket, and what is buffered for it.
  struct BufferedSocket {
    Socket socket;
    LaneId id;
    std::unique_ptr<std::byte[]> inbox;  // its untouched pages cost nothing
    size_t filled = 0;
    size_t consumed = 0;
    std::vector<std::byte> outbox;
    Hangup ending = Hangup::kNone;
    bool writeFailed = false;
    bool readFailed = false;
  };

  void abort();
  size_t inboxBytes() const;
  void send(std::span<const std::byte> frame, std::span<const std::byte> payload);
  void append(std::span<const std::byte> bytes);
  bool flush();
  size_t write(std::span<const iovec> parts);
  std::span<const std::byte> receive();
  void onError(const StreamError& error);
  bool eagerIsSafe();
  void confirm(bool urgent);

  const uint32_t eagerLimit_;
  const PostedBuffers* const buffers_;
  EventQueue& events_;
  std::optional<BufferedSocket> stream_;

  // The sender's.
  EagerWindow window_;
  bool safe_ = true;
  uint32_t streak_ = 0;  // of eager messages

  // The receiver's.
  std::optional<Sequence> ctsEnd_;  // of those that this socket has been given
  bool holdsNeededCts_ = false;     // for a buffer that an eager message may not fill
  bool expectsEager_ = false;
  uint32_t eagerReceived_ = 0;
  std::optional<uint32_t> confirmedMessages_ = 0;
  uint64_t confirmedBytes_ = 0;
};

}  // namespace braid::tcp
