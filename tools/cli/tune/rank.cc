#include "cli/tune/rank.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "cli/ranks/coordinator.h"
#include "cli/tune/worker.h"
#include "common/system.h"

namespace braid::tune {
namespace {

using ranks::Message;
using ranks::Wire;

constexpr int kFailed = 1;
constexpr int kFailedAndSaidSo = 77;
constexpr auto kGlance = std::chrono::milliseconds(10);

// Nothing if rank 0 has gone. A rank may sit out a long stage, so it is rank 0 that keeps the time.
std::optional<Order> awaitOrder(Wire& wire) {
  while (!wire.closed()) {
    if (const std::optional<Message> message = wire.receive()) return codec::decode<Order>(message->body);
    ranks::waitFor(wire.fd(), POLLIN, std::chrono::hours(1));
  }
  return std::nullopt;
}

// The worker takes over the wire. Every order waits for the last one's answer, so neither process reads ahead.
[[noreturn]] void work(Wire& wire, const Order& first) {
  try {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto start = codec::decode<Start>(first.body);
    adopt(start);
    Worker worker(start);
    for (std::optional order = first; order; order = awaitOrder(wire)) {
      wire.send(Message::kStep, worker.obey(*order));
      if (order->kind == Order::kStop) std::exit(0);
    }
  } catch (const std::exception& error) {
    wire.send(Message::kFailure, error.what());
  }
  std::_Exit(kFailedAndSaidSo);  // CUDA's exit handlers would wait for a kernel that never ends
}

// Returns whether the worker ended as ordered.
bool watch(pid_t worker, Wire& wire) {
  int status = 0;
  while (::waitpid(worker, &status, WNOHANG) == 0) {
    if (ranks::waitFor(wire.fd(), POLLRDHUP, kGlance)) {
      ::kill(worker, SIGKILL);
      ::waitpid(worker, &status, 0);
      return false;
    }
  }
  if (WIFSIGNALED(status)) {
    wire.send(Message::kFailure, text("its worker died: {}", ::strsignal(WTERMSIG(status))));
  } else if (status != 0 && WEXITSTATUS(status) != kFailedAndSaidSo) {
    wire.send(Message::kFailure, text("its worker exited with status {}", WEXITSTATUS(status)));
  }
  return status == 0;
}

}  // namespace

int serve(Descriptor socket, ranks::Clock::duration timeout) {
  std::signal(SIGCHLD, SIG_DFL);  // if a launcher ignores it, a worker leaves no status
  Wire wire(std::move(socket), timeout);
  ranks::sendHello(wire, hostName());
  while (const std::optional<Order> order = awaitOrder(wire)) {
    if (order->kind == Order::kExit) return 0;
    const pid_t worker = ::fork();
    if (worker < 0) throwErrno("start a worker");
    if (worker == 0) work(wire, *order);
    if (!watch(worker, wire)) break;
  }
  // A launcher kills the job when the first rank fails, so let rank 0 report first.
  ranks::waitFor(wire.fd(), POLLRDHUP, timeout);
  return kFailed;
}

}  // namespace braid::tune
