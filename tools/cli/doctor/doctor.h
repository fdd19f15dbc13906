// `braid doctor`: what the user asked of it, and its entry point.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace braid::doctor {

struct DoctorOptions {
  std::string name;  // of this host; empty for the system's
  std::string nccl;  // the library that jobs use; empty to search
  int leastRails = 0;
  bool local = false;

  std::chrono::milliseconds duration{250};   // of one direction of a link
  std::chrono::milliseconds patience{5000};  // with a link that is silent
  int slowPercent = 75;
  int leastMbps = 0;
  int rounds = 0;  // 0: every pair

  std::string rendezvous;
  std::string job;
  std::chrono::milliseconds timeout{30'000};
  std::chrono::milliseconds budget{900'000};

  bool json = false;
  bool strict = false;
  std::vector<std::string> ignored;
};

// Checks this host, or under a launcher all of the job's. Returns the exit status, and throws only on misuse.
int run(const DoctorOptions& options);

}  // namespace braid::doctor
