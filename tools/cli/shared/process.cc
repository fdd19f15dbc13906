#include "cli/shared/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <thread>

#include "common/error.h"

namespace braid {
namespace {

volatile std::sig_atomic_t deferredSignal = 0;

}  // namespace

ChildProcess::ChildProcess(int orphanSignal, const std::function<void()>& body) {
  std::signal(SIGCHLD, SIG_DFL);  // if it was inherited as ignored, no exit status could be collected
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throwErrno("start a process");
  if (pid_ > 0) return;
  std::signal(orphanSignal, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, orphanSignal);
  if (getppid() == parent) body();
  _exit(1);
}

ChildProcess::~ChildProcess() {
  if (pid_ == 0 || end_) return;
  signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

const std::optional<std::string>& ChildProcess::end() {
  int status = 0;
  if (end_ || waitpid(pid_, &status, WNOHANG) != pid_) return end_;
  if (WIFSIGNALED(status)) {
    end_ = text("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  } else {
    end_ = WEXITSTATUS(status) == 0 ? "" : text("exited with status {}", WEXITSTATUS(status));
  }
  return end_;
}

std::string ChildProcess::awaitEnd(std::chrono::steady_clock::time_point deadline) {
  while (!end() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return end_.value_or("hangs on its way out");
}

void ChildProcess::signal(int number) const {
  if (pid_ != 0 && !end_ && kill(-pid_, number) != 0) kill(pid_, number);
}

std::string outputOf(const char* command) {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(::popen(command, "re"), ::pclose);
  std::string output;
  std::array<char, 4096> block{};
  while (const size_t count = pipe ? std::fread(block.data(), 1, block.size(), pipe.get()) : 0) {
    output.append(block.data(), count);
  }
  return output;
}

std::vector<char*> pointersTo(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::transform(strings.begin(), strings.end(), pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

void deferInterruption() {
  struct sigaction action {};
  action.sa_handler = [](int number) { deferredSignal = number; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, SIG_IGN) != SIG_IGN) sigaction(number, &action, nullptr);  // nohup ignores SIGHUP
  }
}

void throwIfInterrupted() {
  const int number = deferredSignal;
  if (number != 0) throw Error(Fault::kSystem, "interrupted by signal {} ({})", number, strsignal(number));
}

void dieIfInterrupted() {
  if (deferredSignal != 0) std::raise(deferredSignal);
}

}  // namespace braid
