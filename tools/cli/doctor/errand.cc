#include "cli/doctor/errand.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "common/error.h"

namespace braid::doctor {
namespace {

using namespace std::chrono_literals;
using ranks::Message;

constexpr auto kErrandSendLimit = 10s;
// A process that is stuck in a driver does not die when it is killed.
constexpr auto kReapLimit = 1s;

[[noreturn]] void serveParent(pid_t parent, Descriptor socket,
                              const std::function<std::string(const std::string&)>& serve) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  ::setpgid(0, 0);
  // Whoever reads the report must see its end, even if this process never has one.
  const Descriptor nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  ::dup2(nothing.get(), STDIN_FILENO);
  ::dup2(nothing.get(), STDOUT_FILENO);

  ranks::Wire wire(std::move(socket), kErrandSendLimit);
  while (!wire.closed()) {
    const Reply request = awaitReply(wire, ranks::Clock::now() + 1h);
    try {
      if (request.ok) wire.send(Message::kStep, serve(request.body));
    } catch (const std::exception& error) {
      wire.send(Message::kFailure, error.what());
    }
  }
  ::_exit(0);
}

}  // namespace

Reply awaitReply(ranks::Wire& wire, Deadline deadline) {
  while (true) {
    const bool late = ranks::Clock::now() >= deadline;
    if (std::optional<Message> message = wire.receive()) {
      return {message->kind == Message::kStep, std::move(message->body)};
    }
    if (wire.closed()) return {false, "its process ended"};
    if (late) return {false, "it did not answer in time"};
    ranks::waitFor(wire.fd(), POLLIN, deadline - ranks::Clock::now());
  }
}

Errand::Errand(const std::function<std::string(const std::string&)>& serve) {
  auto [mine, childs] = ranks::socketPair();
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throwErrno("start a process");
  if (pid_ == 0) serveParent(parent, std::move(childs), serve);
  ::setpgid(pid_, pid_);
  wire_.emplace(std::move(mine), kErrandSendLimit);
}

Errand::~Errand() {
  ::kill(-pid_, SIGKILL);
  const Deadline deadline = ranks::Clock::now() + kReapLimit;
  while (::waitpid(pid_, nullptr, WNOHANG) == 0 && ranks::Clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

Reply Errand::await(Deadline deadline) { return awaitReply(*wire_, deadline); }

}  // namespace braid::doctor
