#include "net/cm/dialer.h"

#include <algorithm>
#include <deque>

namespace braid {
namespace {

constexpr auto kDeadlineCheck = std::chrono::milliseconds(50);
// A crowded listener drops the streams that have not greeted it yet. If it has exited, the next dial is refused.
constexpr int kMostRedials = 8;
// The kernel doubles the pause between its SYNs, so a new socket finds a repaired path sooner.
constexpr Duration kLongestDial = std::chrono::seconds(4);

struct Race {
  Task<> enter(Task<tcp::Socket> attempt, size_t index, SocketAddress address) {
    ++running;
    try {
      tcp::Socket socket = co_await attempt;
      if (!winner) winner.emplace(std::move(socket), index);
    } catch (const Disagreement& error) {
      disagreement = error;
    } catch (const Error& error) {
      appendItem(failures, text("{}: {}", address.toString(), error.what()), "; ");
      if (error.fault() != Fault::kRemote) fault = error.fault();
    }
    --running;
    news = true;
  }

  std::optional<std::pair<tcp::Socket, size_t>> winner;
  std::optional<Disagreement> disagreement;
  std::string failures;
  Fault fault = Fault::kRemote;
  int running = 0;
  bool news = false;
};

}  // namespace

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
    if (!settled && loop_.now() >= deadline) throw RouteFailure({Fault::kRemote, "no answer came"});
  }
  if (const int code = socket.connectError(); code != 0) {
    const Error error(Fault::kRemote, "{}", describeErrno(code));
    if (code == ECONNREFUSED) throw Rejection(error, /*itsByBraid=*/false);
    throw RouteFailure(error);
  }
  std::erase_if(silent_, [&](const PathKey& key) { return key.first == path.peer.address; });
  co_return socket;
}

Task<> Dialer::greet(const tcp::Socket& socket, Hello hello) {
  co_await writeAll(loop_, socket, std::as_bytes(std::span(&hello, 1)));
  HelloReply reply;
  co_await readAll(loop_, socket, std::as_writable_bytes(std::span(&reply, 1)), Time::max());
  if (!reply.signature.isBraid()) throw Rejection({Fault::kRemote, "what listens there is not Braid"}, false);
  if (reply.signature.version != kProtocolVersion) {
    throw Rejection({Fault::kUsage, "the peer has protocol version {}, not {}; install one Braid on all hosts",
                     reply.signature.version, kProtocolVersion},
                    /*itsByBraid=*/true);
  }
  if (reply.admitted == 0) {
    throw Rejection({Fault::kRemote,
                     "the peer does not know the handle's secret; it has stopped listening, or the handle is from "
                     "another job"},
                    /*itsByBraid=*/true);
  }
}

Task<Dialer::Winner> Dialer::race(std::vector<StreamPath> paths, const Attempt& attempt) {
  std::stable_partition(paths.begin(), paths.end(), [&](const StreamPath& path) { return !isSilent(path); });
  Race race;
  std::deque<bool> reached;
  std::vector<Task<>> entries;
  for (Time latestAt; !race.winner;) {
    if (race.disagreement) throw Disagreement(*race.disagreement);
    const bool more = entries.size() < paths.size();
    if (!more && race.running == 0) throw Error(race.fault, "cannot reach the peer at {}", race.failures);
    // After silence all other paths start. For a peer that may only be busy, they start one by one, ever more slowly.
    const bool waiting = !entries.empty() && !entries.back().done();
    const bool silent = waiting && !reached.back();
    const Time due =
        !more ? Time::max() : latestAt + (silent ? kHedgeDelay : kBusyHedgeDelay * race.running * race.running);
    if (!more || (waiting && loop_.now() < due)) {
      race.news = false;
      co_await loop_.until(race.news, due);
      continue;
    }
    latestAt = loop_.now();
    do {
      const StreamPath& path = paths[entries.size()];
      entries.push_back(race.enter(attempt(path, reached.emplace_back(false)), entries.size(), path.peer));
    } while (silent && entries.size() < paths.size());
  }
  auto& [socket, index] = *race.winner;
  for (size_t earlier = 0; earlier < index; ++earlier) {
    if (!reached[earlier]) silent_.insert(keyOf(paths[earlier]));
  }
  co_return Winner{std::move(socket), paths[index]};
}

Task<Dialer::Winner> Dialer::reach(std::vector<StreamPath> paths, Duration patience, const Exchange& exchange) {
  const Attempt attempt = [&](const StreamPath& path, bool& reached) {
    return keepDialing(path, patience, exchange, reached);
  };
  Winner winner = co_await race(paths, attempt);
  co_return winner;
}

Task<tcp::Socket> Dialer::keepDialing(StreamPath path, Duration patience, const Exchange& exchange, bool& reached) {
  Time deadline = loop_.now() + patience;
  for (int retries = 0, redials = 0;;) {
    Duration pause{};
    const auto mayRetry = [&] {
      pause = std::chrono::milliseconds(nccl_.socketRetrySleepMs) * ++retries;
      return retries <= nccl_.socketRetries && loop_.now() + pause < deadline;
    };
    try {
      reached = false;
      const Time dialEnds = std::min(deadline, loop_.now() + kLongestDial);
      tcp::Socket socket = co_await connect(path, dialEnds);
      reached = true;
      Channel channel(loop_, std::move(socket), silenceAfter(redials));
      co_await exchange(channel, path);
      co_return channel.release();
    } catch (const tcp::StreamError& error) {
      if (error.outOfMemory || ++redials > kMostRedials) throw;
      deadline = loop_.now() + patience;  // either process may have been stopped for any time
    } catch (const Rejection& rejection) {
      deadline = std::min(deadline, loop_.now() + kRefusalPatience);
      if (rejection.byBraid || !mayRetry()) throw;
    } catch (const RouteFailure&) {
      if (!mayRetry()) throw;
    }
    co_await loop_.sleep(pause);
  }
}

}  // namespace braid
