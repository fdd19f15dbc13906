#include "cli/bench/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "cli/shared/text.h"

namespace braid::bench {
namespace {

using ranks::Message;
using ranks::waitFor;

constexpr const char* kHungUp = "the run failed, or rank 0 has gone or has turned this rank away";

}  // namespace

Link::Link(Descriptor socket, int rank, const Options& options)
    : wire_(std::move(socket), options.timeout()),
      rank_(rank),
      timeout_(options.timeout()),
      pulseInterval_(std::min<Clock::duration>(std::chrono::milliseconds(250), timeout_ / 8)),
      idleSleep_(options.idleSleepUs),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  fcntl(wire_.fd(), F_SETFD, FD_CLOEXEC);
  watcher_ = std::thread([this] {
    pollfd watched[] = {{stop_.get(), POLLIN, 0}, {wire_.fd(), POLLRDHUP, 0}};
    while (poll(watched, 2, -1) <= 0) continue;
    if (watched[0].revents == 0) abandon(kHungUp);
  });
}

Link::~Link() { stopWatching(); }

void Link::stopWatching() {
  if (!watcher_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  watcher_.join();
}

// No exit handlers: the plugin may have requests in flight, or hold the thread that they would wait for.
void Link::abandon(const char* why) const {
  printError(text("braid bench: rank {} stops: {}", rank_, why));
  _exit(1);
}

void Link::hear() {
  while (std::optional<Message> message = wire_.receive()) {
    unansweredSince_.reset();
    if (message->kind == Message::kStep) answer_ = std::move(message->body);
  }
  if (answer_) return;
  if (wire_.closed()) {
    stopWatching();
    abandon(kHungUp);
  }
  // Twice the timeout, because the coordinator may itself be waiting that long for the last rank to join.
  if (unansweredSince_ && Clock::now() - *unansweredSince_ > 2 * timeout_) abandon("rank 0 hangs or is cut off");
}

void Link::speak(const std::string& activity) {
  hear();
  wire_.send(std::exchange(progressed_, false) ? Message::kProgress : Message::kAlive, activity);
  if (!unansweredSince_) unansweredSince_ = Clock::now();
  nextPulse_ = Clock::now() + pulseInterval_;
}

void Link::announce(const std::string& activity) {
  progressed_ = true;
  speak(activity);
}

void Link::idle() const {
  if (idleSleep_.count() > 0) {
    std::this_thread::sleep_for(idleSleep_);
  } else {
    sched_yield();
  }
}

std::string Link::awaitAnswer(bool spin) {
  progressed_ = false;
  while (!answer_) {
    if (spin) {
      sched_yield();
    } else {
      waitFor(wire_.fd(), POLLIN, nextPulse_ - Clock::now());
    }
    hear();
    if (!answer_) pulse(false, [] { return "waiting for the other ranks"; });
  }
  return std::exchange(answer_, std::nullopt).value_or("");
}

void Link::beginStep(std::string_view body) { wire_.send(Message::kStep, body); }

std::string Link::endStep() { return awaitAnswer(false); }

std::string Link::step(std::string_view body) {
  beginStep(body);
  return endStep();
}

void Link::lineUp() {
  wire_.send(Message::kStep);
  awaitAnswer(idleSleep_.count() == 0);
}

int Link::leave(std::string_view body) {
  stopWatching();  // the coordinator hangs up straight after its answer
  return decode<int>(step(body));
}

// Stays until the coordinator has heard from everyone, since leaving would make the peers fail too.
void Link::fail(std::string_view why) {
  stopWatching();
  wire_.send(Message::kFailure, why);
  waitFor(wire_.fd(), POLLRDHUP, 2 * timeout_);
  _exit(1);
}

}  // namespace braid::bench
