#include "cli/bench/one_sided_exchanger.h"

namespace braid::bench {

OneSidedExchanger::OneSidedExchanger(const BenchOptions& options, const driver::NetClient& plugin,
                                     CoordinatorClient& coordinator, int rank, int ranks)
    : options_(options),
      coordinator_(coordinator),
      rank_(rank),
      ranks_(ranks),
      signals_(ranks),
      group_(plugin, rank),
      waits_(ranks) {}

void OneSidedExchanger::connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer) {
  connectTime_ = group_.connect(coordinator_, ranks_);
  const std::span<std::byte> signals = std::as_writable_bytes(std::span(signals_));
  for (const auto& [id, memory] : {std::pair{kSend, sendBuffer}, {kReceive, receiveBuffer}, {kSignals, signals}}) {
    rma::check(group_->addWindow(id, {memory.data(), memory.size()}));
  }
}

// A rank with nothing to send still signals, so that no peer overwrites what it has yet to check.
void OneSidedExchanger::post(int peer, const BufferLayout& layout) {
  if (options_.sends(rank_)) {
    const BufferLayout theirs{peer, layout.start, layout.peerBytes};
    group_->post(
        peer,
        {rma::Operation::kPut, {kReceive, theirs.offsetOf(rank_)}, {kSend, layout.offsetOf(peer)}, layout.peerBytes});
    ++messagesSent_;
  }
  group_->post(peer, {.kind = rma::Operation::kAdd, .to = {kSignals, rank_ * sizeof(uint64_t)}, .value = 1});
}

void OneSidedExchanger::exchange(const ExchangePlan& /*plan*/, const BufferLayout& layout, const OnArrival& onArrival) {
  const auto start = Clock::now();
  ++exchanges_;
  std::vector<bool> arrived(ranks_);
  for (int step = 1; step < ranks_; ++step) post((rank_ + step) % ranks_, layout);
  for (int awaited = 0; awaited >= 0;) {
    awaited = -1;
    bool moved = false;
    for (int peer = 0; peer < ranks_; ++peer) {
      if (peer == rank_) continue;
      const rma::PeerStatus status = group_->progress(peer);
      moved |= status.moved;
      if (!arrived[peer] && signals_[peer] >= exchanges_) {
        arrived[peer] = true;
        waits_[peer] += std::chrono::nanoseconds(Clock::now() - start).count();
        if (options_.sends(peer)) onArrival({peer, 0, layout.peerBytes});
      }
      if (arrived[peer] && status.sent == status.posted) continue;
      rma::check(status.receiveFailure);
      rma::check(status.sendFailure);
      awaited = peer;
    }
    coordinator_.heartbeat(moved, [&] { return text("exchanging puts with rank {}", awaited); });
    if (!moved) coordinator_.idle();
  }
}

std::vector<int64_t> OneSidedExchanger::takeWaits() { return std::exchange(waits_, std::vector<int64_t>(ranks_)); }

void OneSidedExchanger::close() {
  coordinator_.announce("closing its connections");
  group_->close();
}

}  // namespace braid::bench
