// The plugin reads its environment once, so each host of a test is a process of its own. The test's process never loads
// the plugin and has one thread, which makes it safe to fork.
#pragma once

#include <simverbs.h>

#include <atomic>
#include <filesystem>
#include <functional>

#include "harness/fabric.h"
#include "harness/log.h"

namespace braid::contract {

// What a host does. Its failed expectations, exceptions, crashes and sanitizer reports all fail the test.
using Script = std::function<void()>;

struct Host {
  HostSpec spec;
  Script script;
};

struct Logs {
  Log first;
  Log second;
};

// All wait for the hosts to exit, then check that the plugin's byte counters agree with each host's `Ledger`, and that
// only the rails of the expected transport carried payload.
Log run(const HostSpec& spec, const Script& script);
Logs run(const Host& first, const Host& second);
std::vector<Log> run(const std::vector<Host>& hosts);

// The payload of one host's requests, as their caller saw it.
struct Ledger {
  struct Direction {
    std::atomic<uint64_t> completed{0};
    std::atomic<uint64_t> unfinished{0};
  };
  Direction sends;
  Direction receives;
};

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// For scripts: the host that runs them.
namespace host {

Log log();
Ledger& ledger();

// Chooses "the other host" for the calls below, by its place in `run`. At the start it is the first of the others.
void turnTo(size_t host);

// A side channel to the other host, like NCCL's bootstrap.
void tellBytes(const void* data, size_t size);
void hearBytes(void* data, size_t size);
template <class Plain>
void tell(const Plain& value) {
  tellBytes(&value, sizeof value);
}
template <class Plain>
Plain hear() {
  Plain value;
  hearBytes(&value, sizeof value);
  return value;
}

// Returns once both hosts have called it, and runs `meanwhile` until then.
void meet(const std::function<void()>& meanwhile = [] {});

// Ends the host with whatever it has open: by `exit`, or as abruptly as a crash.
[[noreturn]] void exitNow();
[[noreturn]] void vanish();

// `freeze` stops the host until the other has run its `whilePeerIsFrozen`.
void freeze();
void whilePeerIsFrozen(const std::function<void()>& act);

// Forks a child that exits at once, through the exit handlers, and waits for it.
void forkAndExit();

// A counter of the simulator: of one port, or the sum of all. It is 0 where the simulator is not loaded.
using Counter = uint64_t sim::Counters::*;
uint64_t count(Counter counter, int port);
uint64_t count(Counter counter);

}  // namespace host
}  // namespace braid::contract
