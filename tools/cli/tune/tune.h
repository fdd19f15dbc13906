// `braid tune`: what the user asked of it, and its entry point. Rank 0 coordinates, and every rank measures.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "tuner/choice.h"

namespace braid::tune {

struct TuneOptions {
  std::vector<uint64_t> sizes() const {
    std::vector<uint64_t> all;
    for (uint64_t bytes = minBytes; bytes <= maxBytes; bytes *= factor) all.push_back(bytes);
    return all;
  }

  std::string output = "braid-profile.toml";
  std::string plot;   // empty: none
  std::string check;  // a profile to judge, instead of making one
  bool json = false;

  std::vector<tuner::Op> ops{tuner::Op::kAllReduce, tuner::Op::kAllGather, tuner::Op::kReduceScatter,
                             tuner::Op::kBroadcast, tuner::Op::kReduce,    tuner::Op::kAllToAll};
  size_t minBytes = size_t{1} << 10;
  size_t maxBytes = size_t{64} << 20;
  int factor = 2;
  int rounds = 5;

  std::string nccl = "libnccl.so.2";
  std::string rendezvous;
  std::string job;
  std::chrono::steady_clock::duration timeout{};
};

// Returns the status to exit with.
int run(const TuneOptions& options);

}  // namespace braid::tune
