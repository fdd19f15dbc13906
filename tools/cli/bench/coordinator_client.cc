#include "cli/bench/coordinator_client.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "cli/shared/text.h"

namespace braid::bench {
namespace {

using ranks::RankMessage;
using ranks::waitFor;

constexpr const char* kHungUp = "the run failed, or rank 0 has gone or has turned this rank away";

}  // namespace

CoordinatorClient::CoordinatorClient(Descriptor socket, int rank, const BenchOptions& options)
    : control_(std::move(socket), options.timeout()),
      rank_(rank),
      timeout_(options.timeout()),
      heartbeatInterval_(std::min<Clock::duration>(std::chrono::milliseconds(250), timeout_ / 8)),
      idleSleep_(options.idleSleepUs),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  fcntl(control_.fd(), F_SETFD, FD_CLOEXEC);
  watcher_ = std::thread([this] {
    pollfd watched[] = {{stop_.get(), POLLIN, 0}, {control_.fd(), POLLRDHUP, 0}};
    while (poll(watched, 2, -1) <= 0) continue;
    if (watched[0].revents == 0) exitNow(kHungUp);
  });
}

CoordinatorClient::~CoordinatorClient() { stopWatching(); }

void CoordinatorClient::stopWatching() {
  if (!watcher_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  watcher_.join();
}

// No exit handlers: the plugin may have requests in flight, or hold the thread that they would wait for.
void CoordinatorClient::exitNow(const char* why) const {
  printError(text("braid bench: rank {} stops: {}", rank_, why));
  _exit(1);
}

void CoordinatorClient::receive() {
  while (std::optional<RankMessage> message = control_.receive()) {
    unansweredSince_.reset();
    if (message->kind == RankMessage::kStep) answer_ = std::move(message->body);
  }
  if (answer_) return;
  if (control_.closed()) {
    stopWatching();
    exitNow(kHungUp);
  }
  // Twice the timeout, because the coordinator may itself be waiting that long for the last rank to join.
  if (unansweredSince_ && Clock::now() - *unansweredSince_ > 2 * timeout_) exitNow("rank 0 hangs or is cut off");
}

void CoordinatorClient::sendHeartbeat(const std::string& activity) {
  receive();
  control_.send(std::exchange(progressed_, false) ? RankMessage::kProgress : RankMessage::kHeartbeat, activity);
  if (!unansweredSince_) unansweredSince_ = Clock::now();
  nextHeartbeat_ = Clock::now() + heartbeatInterval_;
}

void CoordinatorClient::announce(const std::string& activity) {
  progressed_ = true;
  sendHeartbeat(activity);
}

void CoordinatorClient::idle() const {
  if (idleSleep_.count() > 0) {
    std::this_thread::sleep_for(idleSleep_);
  } else {
    sched_yield();
  }
}

std::string CoordinatorClient::awaitAnswer(bool spin) {
  progressed_ = false;
  while (!answer_) {
    if (spin) {
      sched_yield();
    } else {
      waitFor(control_.fd(), POLLIN, nextHeartbeat_ - Clock::now());
    }
    receive();
    if (!answer_) heartbeat(false, [] { return "waiting for the other ranks"; });
  }
  return std::exchange(answer_, std::nullopt).value_or("");
}

void CoordinatorClient::beginStep(std::string_view body) { control_.send(RankMessage::kStep, body); }

std::string CoordinatorClient::endStep() { return awaitAnswer(false); }

std::string CoordinatorClient::step(std::string_view body) {
  beginStep(body);
  return endStep();
}

void CoordinatorClient::spinBarrier() {
  control_.send(RankMessage::kStep);
  awaitAnswer(idleSleep_.count() == 0);
}

int CoordinatorClient::leave(std::string_view body) {
  stopWatching();  // the coordinator hangs up straight after its answer
  return decode<int>(step(body));
}

// Stays until the coordinator has heard from everyone, since leaving would make the peers fail too.
void CoordinatorClient::fail(std::string_view why) {
  stopWatching();
  control_.send(RankMessage::kFailure, why);
  waitFor(control_.fd(), POLLRDHUP, 2 * timeout_);
  _exit(1);
}

}  // namespace braid::bench
