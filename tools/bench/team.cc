#include "bench/team.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <thread>

#include "common/text.h"

namespace braid::bench {
namespace {

using namespace std::chrono_literals;
using ranks::Message;

// A rank's death can reach its peers before it reaches the coordinator. Wait for it, so that the cause is named first.
constexpr auto kGrace = 200ms;

std::vector<char*> pointersTo(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::transform(strings.begin(), strings.end(), pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void RankCommand::execute(int rank, int ranks, const Descriptor& socket) const {
  std::vector<std::string> words = arguments;
  words.insert(words.end(), {"--as-rank", std::to_string(rank), std::to_string(ranks), std::to_string(socket.get())});
  Environment::Variables own = environment;
  for (const RankSetting& setting : settings) {
    if (setting.rank == rank) own[setting.name] = setting.value;
  }
  std::vector<std::string> variables;
  for (const auto& [name, value] : own) variables.push_back(text("{}={}", name, value));

  fcntl(socket.get(), F_SETFD, 0);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // whatever a plugin prints must stay out of the report
  // By its real name, which is the one that ps and top then show; by the link if a rebuild has removed the file.
  std::error_code ignored;
  for (const auto& path : {std::filesystem::read_symlink("/proc/self/exe", ignored), {"/proc/self/exe"}}) {
    execve(path.c_str(), pointersTo(words).data(), pointersTo(variables).data());
  }
  printError(text("braid bench: cannot start rank {}: {}", rank, std::strerror(errno)));
  _exit(1);
}

Team::Child::~Child() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Team::Child::awaitEnd(Clock::time_point deadline) {
  int status = 0;
  while (waitpid(pid_, &status, WNOHANG) != pid_) {
    if (Clock::now() > deadline) return "hangs on its way out";
    std::this_thread::sleep_for(1ms);
  }
  pid_ = 0;
  if (WIFSIGNALED(status)) {
    return text("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }
  return WEXITSTATUS(status) == 0 ? "" : text("exited with status {}", WEXITSTATUS(status));
}

Team::Team(std::vector<Descriptor> sockets, const RankCommand& command, Clock::duration timeout) : timeout_(timeout) {
  std::signal(SIGCHLD, SIG_DFL);  // if it was inherited as ignored, no exit status could be collected
  const pid_t parent = getpid();
  const int ranks = static_cast<int>(sockets.size());
  for (int rank = 0; rank < ranks; ++rank) {
    pid_t pid = 0;
    if (!sockets[rank]) {
      int pair[2];
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot make a socket for a rank");
      }
      sockets[rank] = Descriptor(pair[0]);
      const Descriptor theirs(pair[1]);
      pid = fork();
      if (pid < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
      if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) _exit(1);
        command.execute(rank, ranks, theirs);
      }
    }
    members_.push_back({ranks::Wire(std::move(sockets[rank]), timeout), Child(pid), Clock::now()});
  }
}

void Team::listen(Clock::duration limit) {
  std::vector<pollfd> watched;
  watched.reserve(members_.size());
  for (const Member& member : members_) watched.push_back({member.wire.closed() ? -1 : member.wire.fd(), POLLIN, 0});
  poll(watched.data(), watched.size(), static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(limit).count()));

  for (int rank = 0; rank < size(); ++rank) {
    if (watched[rank].revents == 0) continue;
    Member& member = members_[rank];
    while (std::optional<Message> message = member.wire.receive()) {
      member.lastHeard = Clock::now();
      if (message->kind != Message::kAlive) lastProgress_ = member.lastHeard;
      if (message->kind == Message::kStep) {
        member.step = std::move(message->body);
      } else if (message->kind == Message::kFailure) {
        member.failure = printable(message->body);
      } else {
        member.activity = printable(message->body);
        member.wire.send(Message::kAlive);
      }
    }
  }
}

std::vector<std::string> Team::gather() {
  const auto any = [&](auto predicate) { return std::any_of(members_.begin(), members_.end(), predicate); };
  lastProgress_ = Clock::now();
  while (any([](const Member& member) { return !member.step; })) {
    listen(kGrace);
    if (any([](const Member& member) { return member.failure || member.wire.closed(); })) {
      throw std::runtime_error(explainFailure());
    }
    if (Clock::now() - lastProgress_ > timeout_) throw std::runtime_error(explainStall());
  }
  std::vector<std::string> steps;
  steps.reserve(members_.size());
  for (Member& member : members_) steps.push_back(std::exchange(member.step, std::nullopt).value_or(""));
  return steps;
}

std::string Team::explainFailure() {
  for (const auto end = Clock::now() + kGrace; Clock::now() < end;) listen(kGrace / 4);
  std::string deaths;
  std::string failures;
  for (int rank = 0; rank < size(); ++rank) {
    Member& member = members_[rank];
    if (member.failure) {
      failures += text("\nrank {} failed: {}", rank, *member.failure);
    } else if (member.wire.closed()) {
      const std::string end = member.child ? member.child.awaitEnd(Clock::now() + timeout_) : "";
      deaths += text("\nrank {} {}", rank, end.empty() ? "ended before the run was over" : end);
    }
  }
  return (deaths + failures).substr(1);
}

// A rank that waits keeps saying so. One that has fallen silent is stopped, or stuck inside the plugin.
std::string Team::explainStall() const {
  std::string silent;
  std::string waiting;
  for (int rank = 0; rank < size(); ++rank) {
    const Member& member = members_[rank];
    const Clock::duration silence = Clock::now() - member.lastHeard;
    if (silence > timeout_ / 2) {
      silent += text("\nrank {} hangs: silent for {:.1f} s, last {}", rank, seconds(silence), member.activity);
    } else if (!member.step) {
      waiting += text("\nrank {} is still {}", rank, member.activity);
    }
  }
  return text("nothing moved for {:g} s (--timeout){}", seconds(timeout_), silent.empty() ? waiting : silent);
}

void Team::answer(int rank, std::string_view body) { members_[rank].wire.send(Message::kStep, body); }

void Team::answerAll(std::string_view body) {
  for (int rank = 0; rank < size(); ++rank) answer(rank, body);
}

void Team::dismissChildren() {
  for (int rank = 0; rank < size(); ++rank) {
    if (members_[rank].child) answer(rank, encode(0));
  }
  const auto deadline = Clock::now() + timeout_;
  for (int rank = 0; rank < size(); ++rank) {
    const std::string end = members_[rank].child ? members_[rank].child.awaitEnd(deadline) : "";
    if (!end.empty()) throw std::runtime_error(text("rank {} {} after the run", rank, end));
  }
}

void Team::dismissOthers(int status) { answerAll(encode(status)); }

}  // namespace braid::bench
