// A launched job whose ranks run collectives under real NCCL, for `braid tune` and `braid check`. Rank 0 coordinates,
// and every rank measures.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace braid::measure {

class NcclTestbed;

struct JobOptions {
  std::vector<uint64_t> sizes() const {
    std::vector<uint64_t> all;
    for (uint64_t bytes = minBytes; bytes <= maxBytes; bytes *= factor) all.push_back(bytes);
    return all;
  }

  size_t minBytes = size_t{1} << 10;
  size_t maxBytes = size_t{64} << 20;
  int factor = 2;
  int rounds = 5;

  std::string nccl;  // empty: the loader's, or else pip's
  std::string rendezvous;
  std::string job;
  std::chrono::steady_clock::duration timeout{};
};

// What rank 0 does once all ranks are in. It returns the status to exit with.
using JobWork = std::function<int(NcclTestbed&)>;

// Rank 0 calls `prepare` before it lets the others in, so that a mistake ends the job at once. Returns the status to
// exit with.
int runJob(std::string_view command, const JobOptions& options, const std::function<JobWork()>& prepare);

}  // namespace braid::measure
