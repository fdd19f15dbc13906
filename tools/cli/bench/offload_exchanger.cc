#include "cli/bench/offload_exchanger.h"

namespace braid::bench {

offload::EngineLayout OffloadExchanger::layoutFor(int rank, int ranks) {
  const Environment environment = Environment::ofProcess();
  return offload::EngineLayout::of(rank, ranks, Settings::readForTuner(environment), environment);
}

OffloadExchanger::OffloadExchanger(const BenchOptions& options, const driver::NetClient& plugin,
                                   CoordinatorClient& coordinator, int rank, int ranks)
    : options_(options), coordinator_(coordinator), layout_(layoutFor(rank, ranks)), group_(plugin, rank) {}

void OffloadExchanger::connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer) {
  sendBuffer_ = sendBuffer;
  receiveBuffer_ = receiveBuffer;
  connectTime_ = group_.connect(coordinator_, layout_.ranks);
  const auto start = Clock::now();
  const rma::WindowMemory planes{pages_.take(layout_.planeBytes()), layout_.planeBytes()};
  engine_ = std::make_unique<offload::OffloadEngine>(layout_, clock_, *group_, copyEngine_, log_,
                                                     offload::OffloadEngine::Memory{pages_, &fault_, planes});
  proxy_ = std::make_unique<offload::ProxyThreads>(
      *engine_, group_.network(), [] { return false; }, [](const Error& /*error*/) {});
  connectTime_ += Clock::now() - start;
}

void OffloadExchanger::run(const offload::OffloadCall& call) {
  const auto start = Clock::now();
  copyEngine_.begin(call);
  proxy_->wake();
  for (uint64_t copies = 0; !copyEngine_.isIdle(); coordinator_.idle()) {
    engine_->throwIfFailed();
    coordinator_.heartbeat(std::exchange(copies, copyEngine_.copies()) != copyEngine_.copies(),
                           [] { return "in an offloaded all-to-all"; });
  }
  coordinator_.heartbeat(true, [] { return "between offloaded all-to-alls"; });
  waited_ += Clock::now() - start;
  for (const offload::P2pMessage& message : call.messages) {
    if (message.sends && message.peer != layout_.rank) messagesSent_ += layout_.passesFor(message.bytes);
  }
}

void OffloadExchanger::exchange(const ExchangePlan& /*plan*/, const BufferLayout& layout, const OnArrival& onArrival) {
  call_.messages.clear();
  for (int peer = 0; peer < layout_.ranks; ++peer) {
    if (peer == layout_.rank) continue;
    const size_t offset = layout.offsetOf(peer);
    call_.messages.push_back(
        {true, peer, sendBuffer_.data() + offset, options_.sends(layout_.rank) ? layout.peerBytes : 0});
    call_.messages.push_back(
        {false, peer, receiveBuffer_.data() + offset, options_.sends(peer) ? layout.peerBytes : 0});
  }
  run(call_);
  for (int peer = 0; peer < layout_.ranks; ++peer) {
    if (peer != layout_.rank && options_.sends(peer)) onArrival({peer, 0, layout.peerBytes});
  }
}

std::vector<int64_t> OffloadExchanger::takeWaits() {
  std::vector<int64_t> waits(layout_.ranks, std::chrono::nanoseconds(std::exchange(waited_, {})).count());
  waits[layout_.rank] = 0;
  return waits;
}

void OffloadExchanger::close() {
  coordinator_.announce("closing its connections");
  proxy_.reset();
  engine_->throwIfFailed();
  engine_.reset();
}

}  // namespace braid::bench
