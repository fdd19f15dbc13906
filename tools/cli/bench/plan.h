// How NCCL cuts an all-to-all into messages when every rank is a node of its own. Pure arithmetic.
#pragma once

#include <span>
#include <vector>

#include "cli/bench/options.h"

namespace braid::bench {

// What one connection carries in one all-to-all: a range of the bytes for one peer.
struct Stream {
  int peer;
  size_t offset;
  size_t bytes;
  size_t messages;  // never 0: an empty stream is one empty message
};

// Streams that run at the same time, each with at most `window` messages in flight.
struct Batch {
  std::vector<Stream> streams;
  size_t window;
};

// The batches of one channel and direction, which run one after another.
using Queue = std::vector<Batch>;

struct Plan {
  size_t chunkBytes;
  int channelsPerPeer;       // those that this size uses
  std::vector<Queue> sends;  // by channel
  std::vector<Queue> receives;

  size_t messagesSent() const;
};

Plan makePlan(const Options& options, int rank, int ranks, int channels, size_t peerBytes);

// The same for any group of sends and receives, whose `messages` it fills in. Those with one peer match in order.
Plan planGroup(const Options& options, int channels, std::span<const Stream> sends, std::span<const Stream> receives);

// For each round, how far ahead is the rank sent to, and how far behind the rank received from. Round 0 is oneself.
std::vector<int> roundDistances(int ranks);

// The bytes for each peer at each size of the sweep, rounded as nccl-tests rounds them.
std::vector<size_t> sweep(const Options& options, int ranks);

// Iterations that run back to back, each in its own part of the buffers, between one fill and one check.
struct Burst {
  int iterations;
  bool timed;
};

std::vector<Burst> makeBursts(const Options& options, int ranks, size_t peerBytes);

}  // namespace braid::bench
