#include "job.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "common/error.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

constexpr Nanoseconds kUnwatchedPollPeriod = 2ms;
// A visit that takes longer has lost the processor.
constexpr Nanoseconds kLongestVisit = 1ms;
constexpr int kTreeNeighbours = 3;

std::string listRanks(const char* lead, const std::vector<int>& ranks) {
  std::string list;
  for (const int rank : std::set(ranks.begin(), ranks.end())) appendItem(list, std::to_string(rank));
  return list.empty() ? "" : text("; {} rank {}", lead, list);
}

}  // namespace

void Job::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

Job::Job(Cluster& cluster, Workload workload)
    : cluster_(cluster),
      workload_(std::move(workload)),
      streams_(workload_.streams()),
      buffers_(nullptr, {Proxy::bufferBytes(workload_) * cluster.size()}),
      starts_(cluster.size()),
      nextVisits_(cluster.size()) {
  const size_t allBytes = buffers_.get_deleter().bytes;
  void* const mapped =
      mmap(nullptr, allBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) throwErrno("reserve addresses for the buffers");
  buffers_.reset(static_cast<std::byte*>(mapped));
  const std::span all(buffers_.get(), allBytes);
  cluster.network().setHollow(all);

  const size_t bytes = Proxy::bufferBytes(workload_);
  for (int rank = 0; rank < cluster.size(); ++rank) {
    proxies_.emplace_back(cluster.plugin(rank), rank, workload_, all.subspan(rank * bytes, bytes));
    cluster.plugin(rank).expect(std::min(cluster.size(), kRoundsPerBatch * workload_.channels));
  }

  std::vector<Link> links;
  links.reserve(streams_.size());
  for (const Stream& stream : streams_) links.push_back({stream.from, stream.to, stream.channel});
  cluster.connect(links);
  for (size_t i = 0; i < links.size(); ++i) {
    proxies_[links[i].from].add(streams_[i], links[i].sender);
    proxies_[links[i].to].add(streams_[i], links[i].receiver);
  }
  forecast();
}

// NCCL expects a full batch on each set of channels that one peer's transfer takes. In a collective, it expects a
// channel's neighbours.
void Job::forecast() {
  std::map<std::pair<int, int>, int> parts;
  int channelsPerPeer = 1;
  for (const Stream& stream : streams_) channelsPerPeer = std::max(channelsPerPeer, ++parts[{stream.from, stream.to}]);
  int peers = std::min(cluster_.size(), workload_.channels / channelsPerPeer * kRoundsPerBatch);
  if (!workload_.collective.empty()) peers = streams_.front().lead != 0 ? 1 : kTreeNeighbours;
  for (int rank = 0; rank < cluster_.size(); ++rank) cluster_.plugin(rank).expect(peers);
}

void Job::start(int iterations) {
  for (Proxy& proxy : proxies_) proxy.start(iterations);
  std::fill(starts_.begin(), starts_.end(), cluster_.now());
  for (const auto& [rank, delay] : workload_.delays) starts_[rank] += delay;
  cluster_.noteProgress();
}

std::vector<Nanoseconds> Job::run(int iterations) {
  const Nanoseconds begin = cluster_.now();
  std::vector<Nanoseconds> ends;
  start(iterations);
  for (int left = iterations; left > 0; --left) {
    for (const Proxy& proxy : proxies_) {
      while (proxy.iterationsLeft() >= left) sweep();
    }
    ends.push_back(cluster_.now() - begin);
  }
  return ends;
}

void Job::runUntil(Nanoseconds time) {
  while (cluster_.now() < time) sweep();
}

void Job::sweep() {
  cluster_.sweep([this](int rank) {
    if (!workload_.watched) return visit(rank);
    if (rank == workload_.watched) return visitWatched(rank);
    if (cluster_.now() < nextVisits_[rank]) return;
    nextVisits_[rank] = cluster_.now() + kUnwatchedPollPeriod;
    visit(rank);
  });
  cluster_.requireProgress([this] { return describeWaits(); });
}

void Job::visit(int rank) {
  cluster_.step(rank);
  if (cluster_.now() >= starts_[rank] && proxies_[rank].poll(cluster_.now())) cluster_.noteProgress();
}

void Job::visitWatched(int rank) {
  const auto begin = std::chrono::steady_clock::now();
  visit(rank);
  const Nanoseconds spent = std::chrono::steady_clock::now() - begin;
  if (spent < kLongestVisit) watchedTime_ += spent;

  awaited_.clear();
  for (const bool sends : {false, true}) proxies_[rank].listAwaited(sends, awaited_);
  for (const int peer : awaited_) nextVisits_[peer] = {};
}

std::string Job::describeWaits() const {
  std::string lines;
  for (int rank = 0; rank < cluster_.size(); ++rank) {
    if (proxies_[rank].iterationsLeft() == 0) continue;
    std::vector<int> to;
    std::vector<int> from;
    proxies_[rank].listAwaited(true, to);
    proxies_[rank].listAwaited(false, from);
    lines += text("\nrank {} has {} iterations left{}{}", rank, proxies_[rank].iterationsLeft(),
                  listRanks("sending to", to), listRanks("receiving from", from));
  }
  return lines;
}

}  // namespace braid::fabric
