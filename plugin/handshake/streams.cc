#include "handshake/streams.h"

#include <cerrno>

#include "handshake/channel.h"
#include "handshake/race.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

// Long enough for a lost SYN to be sent again, so that the best address wins unless it is dead.
constexpr auto kStagger = 2s;
constexpr auto kDeadlineCheck = 50ms;
constexpr int kMostLaneRetries = 3;

// A crowded listener drops the streams that have not greeted it yet. If it has exited, the next dial is refused.
constexpr int kMostRedials = 8;

void checkVerdict(const Verdict& verdict) {
  if (!verdict.signature.isBraid()) throw Rejection(Fault::kRemote, "what listens there is not Braid");
  if (verdict.signature.version != kProtocolVersion) {
    throw Rejection(Fault::kUsage, "the peer has protocol version {}, not {}; install one Braid on all hosts",
                    verdict.signature.version, kProtocolVersion);
  }
  if (verdict.admitted == 0) {
    throw Rejection(Fault::kRemote,
                    "the peer does not know the handle's secret; it has stopped listening, or the "
                    "handle is from another job");
  }
}

Duration pauseAfter(int retries, const NcclSettings& nccl) {
  return std::chrono::milliseconds(nccl.socketRetrySleepMs) * (retries + 1);
}

Task<tcp::Socket> openWithRetries(Services& services, Way way, Greeting greeting, Time deadline) {
  for (int retries = 0;; ++retries) {
    const Duration pause = pauseAfter(retries, services.nccl);
    try {
      tcp::Socket socket = co_await openStream(services, way, greeting, deadline, Time::max());
      co_return socket;
    } catch (const Error& error) {
      const bool final = error.fault() != Fault::kRemote || dynamic_cast<const Rejection*>(&error) != nullptr;
      if (final || retries >= services.nccl.socketRetries || services.loop.now() + pause >= deadline) throw;
    }
    co_await services.loop.sleep(pause);
  }
}

}  // namespace

Way wayTo(const Host& host, const SocketAddress& peer) {
  for (size_t endpoint = 0; endpoint < host.endpoints().size(); ++endpoint) {
    const Rail& rail = host.railOf(endpoint);
    if (!rail.isRdma() && host.endpoints()[endpoint].subnet.contains(peer.address)) return {{rail.device}, peer};
  }
  return {{host.rails()[host.rdmaRails()].device}, peer};
}

Task<tcp::Socket> connectStream(Services& services, Way way, const Time& connectBy) {
  tcp::Socket socket = tcp::Socket::connect(way.source, way.peer, services.tcpOptions);
  if (const int refusal = socket.bindingError(); refusal != 0) {
    services.log.warnOnce(
        text("cannot bind streams to {}: {}; they may leave by another interface, and share its speed and its faults. "
             "Use Linux 5.7 or later, grant CAP_NET_RAW, or route by source address (`ip rule`)",
             way.source.interface, describeErrno(refusal)));
  }
  for (bool settled = false; !settled;) {
    settled = co_await services.loop.writable(socket.fd(), std::min(connectBy, services.loop.now() + kDeadlineCheck));
    if (!settled && services.loop.now() >= connectBy) {
      throw Error(Fault::kRemote, "no answer came; check NCCL_SOCKET_IFNAME and the firewall");
    }
  }
  // The peer listened before it made the handle, so there is no point in waiting for it to start.
  const int code = socket.connectError();
  if (code == ECONNREFUSED) throw Rejection(Fault::kRemote, "{}; the peer has exited", describeErrno(code));
  if (code == 0) co_return socket;
  const std::string why = text("{}; check NCCL_SOCKET_IFNAME and the routes", describeErrno(code));
  if (code == EHOSTUNREACH) throw Unresolved(Fault::kRemote, "{}", why);
  throw Error(Fault::kRemote, "{}", why);
}

Task<> greet(Services& services, const tcp::Socket& socket, Greeting greeting, Time answerBy) {
  co_await writeAll(services.loop, socket, std::as_bytes(std::span(&greeting, 1)));
  Verdict verdict;
  co_await readAll(services.loop, socket, std::as_writable_bytes(std::span(&verdict, 1)), answerBy);
  checkVerdict(verdict);
}

Task<tcp::Socket> openStream(Services& services, Way way, Greeting greeting, const Time& connectBy, Time answerBy) {
  for (int redials = 0;;) {
    const Time start = services.loop.now();
    tcp::Socket socket = co_await connectStream(services, way, connectBy);
    // This thread was stopped or starved, and the peer may have given up on the stream.
    if (services.loop.now() - start > kGreetingTimeout && hangupOf(socket.descriptor()) != Hangup::kNone) continue;
    socket.keepAlive(Channel::kDeadHostSilence);
    try {
      co_await greet(services, socket, greeting, answerBy);
    } catch (const tcp::Breakage& breakage) {
      if (breakage.starved || ++redials > kMostRedials) throw;
      continue;
    }
    socket.keepAlive({});
    co_return socket;
  }
}

Task<tcp::Socket> openLane(Services& services, Way way, Greeting greeting, const Time& connectBy, Time answerBy) {
  const int mostRetries = std::min(services.nccl.socketRetries, kMostLaneRetries);
  for (int retries = 0;; ++retries) {
    const Duration pause = pauseAfter(retries, services.nccl);
    try {
      tcp::Socket socket = co_await openStream(services, way, greeting, connectBy, answerBy);
      co_return socket;
    } catch (const Unresolved&) {
      if (retries >= mostRetries || services.loop.now() + pause >= connectBy) throw;
    }
    co_await services.loop.sleep(pause);
  }
}

Task<FirstStream> reach(Services& services, const Handle& handle) {
  const Time deadline = services.loop.now() + std::chrono::milliseconds(services.settings.connectTimeoutMs);
  const auto wayOf = [&](size_t index) { return wayTo(services.host, handle.addresses[index]); };
  Race race(services.loop, handle.addresses,
            [&](size_t index) { return openWithRetries(services, wayOf(index), {.secret = handle.secret}, deadline); });
  Race::Winner winner = co_await race.run(kStagger);
  FirstStream first{std::move(winner.socket), wayOf(winner.index)};
  co_return first;
}

}  // namespace braid
