#include "harness/host.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <deque>
#include <fstream>
#include <iostream>
#include <sstream>

#include "common/net_client.h"
#include "harness/system.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

constexpr seconds kHostLifetime{90};

int failures() {
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  int count = 0;
  for (int i = 0; i < result.total_part_count(); ++i) count += result.GetTestPartResult(i).failed() ? 1 : 0;
  return count;
}

// Set in a host's process.
struct {
  int exitStatus() const { return failures() > inheritedFailures ? 1 : 0; }

  int inheritedFailures = 0;
  int log = -1;
  int peer = -1;
  Ledger* ledger = nullptr;
  std::map<size_t, Descriptor> channels;
  bool forked = false;
} self;

std::string readFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

Log readLog(int file) {
  std::string text(lseek(file, 0, SEEK_END), '\0');
  text.resize(checked(pread(file, text.data(), text.size(), 0), "read the log"));
  return Log(text);
}

// Nothing that the user's shell exports may steer the plugin or the simulator.
void replaceEnvironment(const Environment& environment) {
  std::vector<std::string> inherited;
  for (char** entry = environ; *entry != nullptr; ++entry) inherited.emplace_back(*entry, std::strcspn(*entry, "="));
  for (const std::string& name : inherited) {
    if (name.starts_with("NCCL_") || name.starts_with("BRAID_") || name.starts_with("SIMVERBS_"))
      unsetenv(name.c_str());
  }
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
}

void enterNetworkNamespace(const std::string& name) {
  const Descriptor space(open(("/run/netns/" + name).c_str(), O_RDONLY), "open the network namespace " + name);
  checked(setns(space.get(), CLONE_NEWNET), "enter the network namespace " + name);
}

void appendToLog(ncclDebugLogLevel level, unsigned long /*flags*/, std::string_view text) {
  const std::string line = (level == NCCL_LOG_WARN ? "WARN " : "INFO ") + std::string(text) + "\n";
  if (write(self.log, line.data(), line.size()) < 0) std::abort();
}

int waitForExit(pid_t child, Clock::duration patience) {
  int status = 0;
  for (Idler idler("a process to exit", patience); waitpid(child, &status, WNOHANG) != child;) idler.pause();
  return status;
}

void expectCounted(const char* direction, uint64_t counted, const Ledger::Direction& seen) {
  EXPECT_GE(counted, seen.completed.load()) << "the log counts too few bytes " << direction;
  EXPECT_LE(counted, seen.completed + seen.unfinished) << "the log counts too many bytes " << direction;
}

// For each host, its end of the side channel to each other host.
using Channels = std::vector<std::map<size_t, Descriptor>>;

Channels joinHosts(size_t count) {
  Channels channels(count);
  for (size_t one = 0; one < count; ++one) {
    for (size_t other = 0; other < one; ++other) {
      std::array<int, 2> ends{};
      checked(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), "join two hosts");
      channels[one].try_emplace(other, ends[0], "join two hosts");
      channels[other].try_emplace(one, ends[1], "join two hosts");
    }
  }
  return channels;
}

class Process {
 public:
  Process(const Host& host, const TemporaryDirectory& fabric, Channels& channels, size_t place) : spec_(host.spec) {
    checked(fcntl(log_.get(), F_SETFL, O_APPEND), "append to the log");
    std::fflush(nullptr);
    pid_ = checked(fork(), "fork a host");
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    self = {earlierFailures_, log_.get(), -1, ledger_, std::move(channels[place])};
    channels.clear();
    if (!self.channels.empty()) host::turnTo(self.channels.begin()->first);
    play(host.script, fabric);
  }
  Process(const Process&) = delete;

  ~Process() {
    if (pid_ != 0) {
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
    if (failures() > earlierFailures_) std::cout << "A host's log:\n" << readLog(log_.get()).text();
  }

  Log finish() {
    const int status = waitForExit(pid_, kHostLifetime);
    pid_ = 0;
    Log log = readLog(log_.get());
    if (WIFSIGNALED(status)) {
      ADD_FAILURE() << "a host died: " << strsignal(WTERMSIG(status));
    } else if (WEXITSTATUS(status) != 0) {
      ADD_FAILURE() << "a host failed with status " << WEXITSTATUS(status) << "; its reasons are above";
    } else {
      audit(log);
    }
    return log;
  }

 private:
  [[noreturn]] void play(const Script& script, const TemporaryDirectory& fabric) const {
    try {
      replaceEnvironment(spec_.with({{"SIMVERBS_FABRIC", fabric.path()}}).environment);
      if (!spec_.networkNamespace.empty()) enterNetworkNamespace(spec_.networkNamespace);
      driver::setLogSink(appendToLog);
      script();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    host::exitNow();
  }

  void audit(const Log& log) const {
    expectCounted("sent", log.totalBytes().sent, ledger_->sends);
    expectCounted("received", log.totalBytes().received, ledger_->receives);
    for (const auto& [rail, bytes] : log.bytesByRail()) {
      const Transport transport = rail.find(':') != std::string::npos ? Transport::kVerbs : Transport::kTcp;
      if (spec_.transport == transport || spec_.transport == Transport::kEither) continue;
      EXPECT_EQ(bytes.sent + bytes.received, 0U) << "payload crossed " << rail;
    }
  }

  HostSpec spec_;
  Descriptor log_{memfd_create("log", 0), "make a log"};
  Mapping shared_{sizeof(Ledger), MAP_SHARED | MAP_ANONYMOUS};
  Ledger* ledger_ = new (shared_.data()) Ledger;
  int earlierFailures_ = failures();
  pid_t pid_ = 0;
};

bool peerHasSpoken() {
  pollfd channel{self.peer, POLLIN, 0};
  return poll(&channel, 1, 0) > 0;
}

bool allThreadsAreStopped(pid_t process) {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/" + std::to_string(process) + "/task")) {
    if (readFile(thread.path() / "stat").find(") T ") == std::string::npos) return false;
  }
  return true;
}

}  // namespace

// A forked child has lost the threads that refer to its parent's memory, so all of that would seem leaked.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __lsan_is_turned_off() { return self.forked ? 1 : 0; }

Log run(const HostSpec& spec, const Script& script) { return run(std::vector{Host{spec, script}}).front(); }

Logs run(const Host& first, const Host& second) {
  const std::vector<Log> logs = run(std::vector{first, second});
  return {logs[0], logs[1]};
}

std::vector<Log> run(const std::vector<Host>& hosts) {
  const TemporaryDirectory fabric;
  Channels channels = joinHosts(hosts.size());
  std::deque<Process> processes;
  for (size_t place = 0; place < hosts.size(); ++place) processes.emplace_back(hosts[place], fabric, channels, place);
  channels.clear();
  std::vector<Log> logs;
  logs.reserve(hosts.size());
  for (Process& process : processes) logs.push_back(process.finish());
  return logs;
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "braid-contract-XXXXXX";
  checked(mkdtemp(name.data()) != nullptr ? 0 : -1, "make " + name);
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

namespace host {

Log log() { return readLog(self.log); }

Ledger& ledger() { return *self.ledger; }

void turnTo(size_t host) { self.peer = self.channels.at(host).get(); }

void tellBytes(const void* data, size_t size) { checked(send(self.peer, data, size, MSG_NOSIGNAL), "reach the peer"); }

void hearBytes(void* data, size_t size) {
  waitFor("word from the other host", peerHasSpoken);
  if (recv(self.peer, data, size, 0) != static_cast<ssize_t>(size)) throw std::runtime_error("the other host has gone");
}

void meet(const std::function<void()>& meanwhile) {
  tell('m');
  waitFor("the other host", [&] {
    meanwhile();
    return peerHasSpoken();
  });
  hear<char>();
}

void exitNow() { std::exit(self.exitStatus()); }

void vanish() {
  // No exit handler will log the byte counters.
  for (Ledger::Direction* direction : {&ledger().sends, &ledger().receives}) {
    direction->unfinished += direction->completed.exchange(0);
  }
  std::fflush(nullptr);
  _exit(self.exitStatus());
}

void freeze() {
  tell(getpid());
  raise(SIGSTOP);
}

void whilePeerIsFrozen(const std::function<void()>& act) {
  const auto peer = hear<pid_t>();
  waitFor("the other host to stop", [&] { return allThreadsAreStopped(peer); });
  try {
    act();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  kill(peer, SIGCONT);
}

void forkAndExit() {
  std::fflush(nullptr);
  const pid_t child = checked(fork(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    self.forked = true;
    std::exit(0);
  }
  EXPECT_EQ(waitForExit(child, kPatience), 0) << "the forked child did not exit cleanly";
}

uint64_t count(Counter counter, int port) { return sim::readCounters(port).value_or(sim::Counters{}).*counter; }

uint64_t count(Counter counter) {
  uint64_t sum = 0;
  for (int port = 0; sim::readCounters(port); ++port) sum += count(counter, port);
  return sum;
}

}  // namespace host
}  // namespace braid::contract
