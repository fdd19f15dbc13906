#include "cli/bench/team.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "cli/bench/cluster.h"
#include "cli/bench/interruption.h"
#include "cli/shared/text.h"

namespace braid::bench {
namespace {

using namespace std::chrono_literals;
using ranks::Message;

// A rank's death can reach its peers before it reaches the coordinator. Wait for it, so that the cause is named first.
constexpr auto kGrace = 200ms;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void RankCommand::execute(int rank, int ranks, const Descriptor& socket) const {
  std::vector<std::string> words = arguments;
  words.insert(words.end(), {"--as-rank", std::to_string(rank), std::to_string(ranks), std::to_string(socket.get())});
  Environment::Variables own = environment;
  own["RANK"] = std::to_string(rank);  // for `braid top` and traces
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

Team::Team(std::vector<Descriptor> sockets, const RankCommand& command, Cluster* cluster, Clock::duration timeout)
    : cluster_(cluster), timeout_(timeout) {
  const int ranks = static_cast<int>(sockets.size());
  for (int rank = 0; rank < ranks; ++rank) {
    Descriptor theirs;
    if (!sockets[rank]) {
      int pair[2];
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) throwErrno("make a socket for a rank");
      sockets[rank] = Descriptor(pair[0]);
      theirs = Descriptor(pair[1]);
    }
    Child child = theirs ? Child(SIGKILL, [&] { command.execute(rank, ranks, theirs); }) : Child();
    members_.push_back({ranks::Wire(std::move(sockets[rank]), timeout), std::move(child), Clock::now()});
  }
}

std::string Team::nameOf(int rank) const {
  return cluster_ != nullptr ? text("rank {} on {}", rank, cluster_->hostOf(rank).name) : text("rank {}", rank);
}

std::string Team::awaitEnd(int rank, Clock::time_point deadline) {
  if (!owns(rank)) return "";
  return cluster_ != nullptr ? cluster_->awaitEnd(rank, deadline) : members_[rank].child.awaitEnd(deadline);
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
    Interruption::throwIfAny();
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
  const auto deadline = Clock::now() + timeout_;
  std::string deaths;
  std::string failures;
  for (int rank = 0; rank < size(); ++rank) {
    Member& member = members_[rank];
    if (member.failure) {
      failures += text("\n{} failed: {}", nameOf(rank), *member.failure);
    } else if (member.wire.closed()) {
      const std::string end = awaitEnd(rank, deadline);
      deaths += text("\n{} {}", nameOf(rank), end.empty() ? "ended before the run was over" : end);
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
      silent += text("\n{} hangs: silent for {:.1f} s, last {}", nameOf(rank), seconds(silence), member.activity);
    } else if (!member.step) {
      waiting += text("\n{} is still {}", nameOf(rank), member.activity);
    }
  }
  return text("nothing moved for {:g} s (--timeout){}", seconds(timeout_), silent.empty() ? waiting : silent);
}

void Team::answer(int rank, std::string_view body) { members_[rank].wire.send(Message::kStep, body); }

void Team::answerAll(std::string_view body) {
  for (int rank = 0; rank < size(); ++rank) answer(rank, body);
}

void Team::dismissOwn() {
  for (int rank = 0; rank < size(); ++rank) {
    if (owns(rank)) answer(rank, encode(0));
  }
  const auto deadline = Clock::now() + timeout_;
  for (int rank = 0; rank < size(); ++rank) {
    const std::string end = awaitEnd(rank, deadline);
    if (!end.empty()) throw std::runtime_error(text("{} {} after the run", nameOf(rank), end));
  }
}

void Team::dismissOthers(int status) { answerAll(encode(status)); }

}  // namespace braid::bench
