#include "cli/ranks/coordinator.h"

#include <poll.h>

#include <algorithm>
#include <numeric>

#include "cli/shared/process.h"
#include "common/codec.h"

namespace braid::ranks {
namespace {

// A rank's death can reach its peers before it reaches the coordinator. Wait for it, so that the cause is named first.
constexpr std::chrono::milliseconds kGrace{200};

// Every version of Braid must be able to read this.
struct RankHello {
  std::string version;
  std::string host;

  void fields(auto& visit) { visit(version, host); }
};

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void sendHello(MessageSocket& control, const std::string& host) {
  control.send(RankMessage::kStep, codec::encode(RankHello{BRAID_VERSION, host}));
}

Coordinator::Coordinator(std::vector<Descriptor> sockets, Clock::duration timeout, AwaitExit awaitExit)
    : peers_(sockets.size()), timeout_(timeout), awaitExit_(std::move(awaitExit)) {
  for (int rank = 0; rank < size(); ++rank) {
    if (sockets[rank]) peers_[rank].control.emplace(std::move(sockets[rank]), timeout);
    peers_[rank].lastHeard = Clock::now();
  }
}

void Coordinator::awaitHellos() {
  const auto answers = gatherSurvivors(Clock::now() + timeout_);
  for (int rank = 0; rank < size(); ++rank) {
    const std::optional<std::string>& answer = answers[rank];
    if (!answer) continue;
    const auto hello = codec::decode<RankHello>(*answer);
    RankState& peer = peers_[rank];
    peer.host = hello.host;
    peer.otherVersion = hello.version != BRAID_VERSION;
    if (peer.otherVersion) peer.failure = text("it runs Braid {}, and rank 0 runs {}", hello.version, BRAID_VERSION);
  }
}

std::string Coordinator::nameOf(int rank) const {
  return hostOf(rank).empty() ? text("rank {}", rank) : text("rank {} on {}", rank, hostOf(rank));
}

void Coordinator::send(int rank, std::string_view body) {
  if (std::optional<MessageSocket>& control = peers_[rank].control) control->send(RankMessage::kStep, body);
}

void Coordinator::broadcast(std::string_view body) {
  for (int rank = 0; rank < size(); ++rank) send(rank, body);
}

// It listens to all ranks at once, because the others may wait for ever for one that has failed.
void Coordinator::receive(Clock::duration limit) {
  std::vector<pollfd> watched;
  watched.reserve(peers_.size());
  for (const RankState& peer : peers_) {
    watched.push_back({peer.control && !peer.control->closed() && !peer.failure ? peer.control->fd() : -1, POLLIN, 0});
  }
  const int64_t milliseconds = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
  poll(watched.data(), watched.size(), static_cast<int>(std::max<int64_t>(milliseconds, 0)));

  for (int rank = 0; rank < size(); ++rank) {
    RankState& peer = peers_[rank];
    if (watched[rank].revents == 0 || !peer.control) continue;
    MessageSocket& control = *peer.control;
    while (std::optional<RankMessage> message = control.receive()) {
      peer.lastHeard = Clock::now();
      if (message->kind != RankMessage::kHeartbeat) lastProgress_ = peer.lastHeard;
      if (message->kind == RankMessage::kStep) {
        peer.answer = std::move(message->body);
      } else if (message->kind == RankMessage::kFailure) {
        peer.failure = message->body.empty() ? "it gave no cause" : printable(message->body);
      } else {
        peer.activity = printable(message->body);
        control.send(RankMessage::kHeartbeat);
      }
    }
  }
}

std::vector<std::string> Coordinator::gather(std::span<const int> ranks) {
  const auto isAwaited = [&](int rank) { return peers_[rank].control && !peers_[rank].answer; };
  const auto isLost = [](const RankState& peer) { return peer.failure || peer.isClosed(); };
  lastProgress_ = Clock::now();
  while (std::ranges::any_of(ranks, isAwaited)) {
    receive(kGrace);
    throwIfInterrupted();
    if (std::ranges::any_of(peers_, isLost)) throw std::runtime_error(explainFailure());
    if (Clock::now() - lastProgress_ > timeout_ && std::ranges::any_of(ranks, isAwaited))
      throw std::runtime_error(explainStall(ranks));
  }
  std::vector<std::string> answers;
  answers.reserve(ranks.size());
  for (const int rank : ranks) answers.push_back(std::exchange(peers_[rank].answer, std::nullopt).value_or(""));
  return answers;
}

std::vector<std::string> Coordinator::gather() {
  std::vector<int> all(size());
  std::iota(all.begin(), all.end(), 0);
  return gather(all);
}

std::vector<std::optional<std::string>> Coordinator::gatherSurvivors(Clock::time_point deadline) {
  const auto isSilent = [](const RankState& peer) { return peer.control && !peer.answer && !peer.failure; };
  const auto isAwaited = [&](const RankState& peer) { return isSilent(peer) && !peer.isClosed(); };
  // What has arrived by the deadline counts, even if this process was busy until after it.
  for (bool late = false; !late && std::ranges::any_of(peers_, isAwaited);) {
    late = Clock::now() >= deadline;
    receive(deadline - Clock::now());
  }
  std::vector<std::optional<std::string>> answers;
  answers.reserve(peers_.size());
  for (RankState& peer : peers_) {
    if (isSilent(peer)) peer.failure = peer.isClosed() ? "its process ended" : "it did not answer in time";
    answers.push_back(std::exchange(peer.answer, std::nullopt));
  }
  return answers;
}

std::string Coordinator::explainFailure() {
  for (const auto end = Clock::now() + kGrace; Clock::now() < end;) receive(kGrace / 4);
  const auto deadline = Clock::now() + timeout_;
  std::string deaths;
  std::string failures;
  for (int rank = 0; rank < size(); ++rank) {
    const RankState& peer = peers_[rank];
    if (peer.failure) {
      failures += text("\n{} failed: {}", nameOf(rank), *peer.failure);
    } else if (peer.isClosed()) {
      const std::string end = awaitExit_ ? awaitExit_(rank, deadline) : "";
      deaths += text("\n{} {}", nameOf(rank), end.empty() ? "ended before the run was over" : end);
    }
  }
  return (deaths + failures).substr(1);
}

// A rank that sends heartbeats keeps sending them while it waits, so its silence means that it is stopped or stuck. Any
// other rank is silent by right unless it owes an answer.
std::string Coordinator::explainStall(std::span<const int> awaited) const {
  std::string silent;
  std::string waiting;
  for (const int rank : awaited) {
    const RankState& peer = peers_[rank];
    if (!peer.control || (peer.answer && !peer.activity)) continue;
    const Clock::duration silence = Clock::now() - peer.lastHeard;
    if (silence > timeout_ / 2) {
      silent += text("\n{} hangs: silent for {:.1f} s", nameOf(rank), seconds(silence));
      if (peer.activity) silent += ", last " + *peer.activity;
    } else if (!peer.answer) {
      waiting += text("\n{} is still {}", nameOf(rank), peer.activity.value_or("at work"));
    }
  }
  return text("nothing moved for {:g} s (--timeout){}", seconds(timeout_), silent.empty() ? waiting : silent);
}

void Coordinator::awaitHangUps() const {
  const Clock::time_point deadline = Clock::now() + timeout_;
  for (const RankState& peer : peers_) {
    if (peer.control) waitFor(peer.control->fd(), POLLRDHUP, deadline - Clock::now());
  }
}

}  // namespace braid::ranks
