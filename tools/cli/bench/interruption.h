#pragma once

#include <csignal>
#include <cstring>

#include "common/error.h"

namespace braid::bench {

// Puts off the first SIGINT, SIGTERM or SIGHUP, so that the command can see its hosts clean before it dies of it.
class Interruption {
 public:
  static void defer() {
    struct sigaction action {};
    action.sa_handler = [](int number) { caught_ = number; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      if (std::signal(number, SIG_IGN) != SIG_IGN) sigaction(number, &action, nullptr);  // nohup ignores SIGHUP
    }
  }

  static void throwIfAny() {
    const int number = caught_;
    if (number != 0) throw Error(Fault::kSystem, "interrupted by signal {} ({})", number, strsignal(number));
  }

  static void dieIfAny() {
    if (caught_ != 0) std::raise(caught_);
  }

 private:
  static inline volatile std::sig_atomic_t caught_ = 0;
};

}  // namespace braid::bench
