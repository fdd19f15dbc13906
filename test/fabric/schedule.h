// How NCCL cuts a group of sends and receives of any sizes into messages. Pure arithmetic.
#pragma once

#include <cstddef>
#include <vector>

namespace braid::fabric {

inline constexpr int kRoundsPerBatch = 8;
inline constexpr size_t kSlotsPerChannel = 16;
inline constexpr size_t kSlotBytes = 128 << 10;

// One rank's send to another in each iteration. With no bytes, it is one empty message.
struct Transfer {
  int from;
  int to;
  size_t bytes;
  int round;
};

// The part of a transfer that one channel carries.
struct Stream {
  int from;
  int to;
  int channel;
  int batch;  // each end runs a channel's batches one after another
  size_t bytes;
  size_t chunkBytes;
  size_t messages;
  // In a collective, a message needs those of these ranks on its channel, but for the `lead` latest.
  std::vector<int> after;
  size_t lead = 0;
  size_t sources = 1;  // each sends all of the above, and a receive takes one message of each
};

// In order of their rounds.
std::vector<Stream> makeStreams(std::vector<Transfer> transfers, int channels, int sources = 1);

// NCCL's rounds, among ranks that are numbered host by host.
class Rounds {
 public:
  explicit Rounds(int hosts, int ranksPerHost = 1);

  int between(int from, int to) const;

 private:
  std::vector<int> hostRounds_;  // by distance
  std::vector<int> localRounds_;
};

}  // namespace braid::fabric
