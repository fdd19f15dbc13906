#include "net/cm/dialer.h"

#include "net/transport/keepalive.h"

namespace braid {
namespace {

constexpr auto kDeadlineCheck = std::chrono::milliseconds(50);
// A crowded listener drops the streams that have not greeted it yet. If it has exited, the next dial is refused.
constexpr int kMostRedials = 8;

struct Race {
  Task<> enter(Task<tcp::Socket> attempt, size_t index, SocketAddress address) {
    ++running;
    try {
      tcp::Socket socket = co_await attempt;
      if (!winner) winner = Dialer::Winner{std::move(socket), index};
    } catch (const Error& error) {
      appendItem(failures, text("{}: {}", address.toString(), error.what()), "; ");
      if (error.fault() != Fault::kRemote) fault = error.fault();
    }
    --running;
    news = true;
  }

  std::optional<Dialer::Winner> winner;
  std::string failures;
  Fault fault = Fault::kRemote;
  size_t running = 0;
  bool news = false;
};

}  // namespace

StreamPath Dialer::pathTo(const SocketAddress& peer) const {
  for (const Endpoint& endpoint : host_.endpoints()) {
    const Rail& rail = host_.rails()[endpoint.rail];
    if (!rail.isRdma() && endpoint.subnet.contains(peer.address)) return {{rail.device}, peer};
  }
  return {{host_.rails()[host_.rdmaRails()].device}, peer};
}

Task<tcp::Socket> Dialer::connect(StreamPath path, const Time& deadline) {
  tcp::Socket socket = tcp::Socket::connect(path.local, path.peer, options_);
  if (const int refusal = socket.bindingError(); refusal != 0) {
    log_.warnOnce(
        text("cannot bind streams to {}: {}; they may leave by another interface, and share its speed and its faults. "
             "Use Linux 5.7 or later, grant CAP_NET_RAW, or route by source address (`ip rule`)",
             path.local.interface, describeErrno(refusal)));
  }
  for (bool settled = false; !settled;) {
    settled = co_await loop_.writable(socket.fd(), std::min(deadline, loop_.now() + kDeadlineCheck));
    if (!settled && loop_.now() >= deadline)
      throw RouteFailure({Fault::kRemote, "no answer came; check NCCL_SOCKET_IFNAME and the firewall"});
  }
  const int code = socket.connectError();
  if (code == 0) co_return socket;
  // The peer listened before it made the handle, so there is no point in waiting for it to start.
  if (code == ECONNREFUSED) throw Rejection(Fault::kRemote, "{}; the peer has exited", describeErrno(code));
  const Error error(Fault::kRemote, "{}; check NCCL_SOCKET_IFNAME and the routes", describeErrno(code));
  throw RouteFailure(error, code == EHOSTUNREACH);
}

Task<> Dialer::greet(const tcp::Socket& socket, Hello hello, Time deadline) {
  co_await writeAll(loop_, socket, std::as_bytes(std::span(&hello, 1)));
  HelloReply reply;
  co_await readAll(loop_, socket, std::as_writable_bytes(std::span(&reply, 1)), deadline);
  if (!reply.signature.isBraid()) throw Rejection(Fault::kRemote, "what listens there is not Braid");
  if (reply.signature.version != kProtocolVersion) {
    throw Rejection(Fault::kUsage, "the peer has protocol version {}, not {}; install one Braid on all hosts",
                    reply.signature.version, kProtocolVersion);
  }
  if (reply.admitted == 0) {
    throw Rejection(Fault::kRemote,
                    "the peer does not know the handle's secret; it has stopped listening, or the handle is from "
                    "another job");
  }
}

Task<tcp::Socket> Dialer::openOnce(StreamPath path, Hello hello, Patience patience) {
  for (int redials = 0;;) {
    const Time start = loop_.now();
    tcp::Socket socket = co_await connect(path, patience.connectBy);
    // This thread was stopped or starved, and the peer may have given up on the stream.
    if (patience.redials && loop_.now() - start > kHelloTimeout && hangupOf(socket.descriptor()) != Hangup::kNone)
      continue;
    socket.keepAlive(patience.silence);
    try {
      co_await greet(socket, hello, patience.answerBy);
      co_return socket;
    } catch (const tcp::StreamError& error) {
      if (error.outOfMemory || !patience.redials || ++redials > kMostRedials) throw;
    }
  }
}

Task<tcp::Socket> Dialer::open(StreamPath path, Hello hello, Patience patience) {
  for (int retries = 0;; ++retries) {
    const Duration pause = std::chrono::milliseconds(nccl_.socketRetrySleepMs) * (retries + 1);
    try {
      tcp::Socket socket = co_await openOnce(path, hello, patience);
      co_return socket;
    } catch (const Error& error) {
      const auto* const failure = dynamic_cast<const RouteFailure*>(&error);
      const bool transient = patience.retriesOnlyUnresolved
                                 ? failure != nullptr && failure->unresolved
                                 : error.fault() == Fault::kRemote && dynamic_cast<const Rejection*>(&error) == nullptr;
      if (!transient || retries >= patience.retries || loop_.now() + pause >= patience.connectBy) throw;
    }
    co_await loop_.sleep(pause);
  }
}

Task<Dialer::Winner> Dialer::race(std::vector<SocketAddress> addresses, Duration stagger,
                                  const std::function<Task<tcp::Socket>(size_t index)>& attempt) {
  Race race;
  std::vector<Task<>> entries;
  while (!race.winner) {
    const size_t index = entries.size();
    const bool more = index < addresses.size();
    if (!more && race.running == 0) throw Error(race.fault, "cannot reach the peer at {}", race.failures);
    race.news = false;
    if (more) entries.push_back(race.enter(attempt(index), index, addresses[index]));
    co_await loop_.until(race.news, more ? loop_.now() + stagger : Time::max());
  }
  co_return std::move(*race.winner);
}

}  // namespace braid
