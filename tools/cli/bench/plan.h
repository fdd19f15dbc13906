// How NCCL cuts an all-to-all into messages when every rank is a node of its own. Pure arithmetic.
#pragma once

#include <span>
#include <vector>

#include "cli/bench/options.h"

namespace braid::bench {

// What one connection carries in one all-to-all: a range of the bytes for one peer.
struct PeerStream {
  int peer;
  size_t offset;
  size_t bytes;
  size_t messages;  // never 0: an empty stream is one empty message
};

// Streams that run at the same time, each with at most `window` messages in flight.
struct StreamBatch {
  std::vector<PeerStream> streams;
  size_t window;
};

// The batches of one channel and direction, which run one after another.
using BatchQueue = std::vector<StreamBatch>;

struct ExchangePlan {
  size_t chunkBytes;
  int channelsPerPeer;            // those that this size uses
  std::vector<BatchQueue> sends;  // by channel
  std::vector<BatchQueue> receives;

  size_t messagesSent() const;
};

ExchangePlan makePlan(const BenchOptions& options, int rank, int ranks, int channels, size_t peerBytes);

// The same for any group of sends and receives, whose `messages` it fills in. Those with one peer match in order.
ExchangePlan planGroup(const BenchOptions& options, int channels, std::span<const PeerStream> sends,
                       std::span<const PeerStream> receives);

// For each round, how far ahead is the rank sent to, and how far behind the rank received from. Round 0 is oneself.
std::vector<int> roundDistances(int ranks);

// The bytes for each peer at each size of the sweep, rounded as nccl-tests rounds them.
std::vector<size_t> sweep(const BenchOptions& options, int ranks);

// Iterations that run back to back, each in its own part of the buffers, between one fill and one check.
struct Burst {
  int iterations;
  bool timed;
};

std::vector<Burst> makeBursts(const BenchOptions& options, int ranks, size_t peerBytes);

}  // namespace braid::bench
