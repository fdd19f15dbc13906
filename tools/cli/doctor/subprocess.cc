#include "cli/doctor/subprocess.h"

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
using ranks::RankMessage;

constexpr auto kSubprocessSendLimit = 10s;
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

  ranks::MessageSocket control(std::move(socket), kSubprocessSendLimit);
  while (!control.closed()) {
    const Reply request = awaitReply(control, ranks::Clock::now() + 1h);
    try {
      if (request.ok) control.send(RankMessage::kStep, serve(request.body));
    } catch (const std::exception& error) {
      control.send(RankMessage::kFailure, error.what());
    }
  }
  ::_exit(0);
}

}  // namespace

Reply awaitReply(ranks::MessageSocket& control, Deadline deadline) {
  while (true) {
    const bool late = ranks::Clock::now() >= deadline;
    if (std::optional<RankMessage> message = control.receive()) {
      return {message->kind == RankMessage::kStep, std::move(message->body)};
    }
    if (control.closed()) return {false, "its process ended"};
    if (late) return {false, "it did not answer in time"};
    ranks::waitFor(control.fd(), POLLIN, deadline - ranks::Clock::now());
  }
}

Subprocess::Subprocess(const std::function<std::string(const std::string&)>& serve) {
  auto [mine, childs] = ranks::socketPair();
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throwErrno("start a process");
  if (pid_ == 0) serveParent(parent, std::move(childs), serve);
  ::setpgid(pid_, pid_);
  control_.emplace(std::move(mine), kSubprocessSendLimit);
}

Subprocess::~Subprocess() {
  ::kill(-pid_, SIGKILL);
  const Deadline deadline = ranks::Clock::now() + kReapLimit;
  while (::waitpid(pid_, nullptr, WNOHANG) == 0 && ranks::Clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

Reply Subprocess::await(Deadline deadline) { return awaitReply(*control_, deadline); }

}  // namespace braid::doctor
