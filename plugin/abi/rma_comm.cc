#include "abi/rma_comm.h"

#include <bit>

#include "common/system.h"

namespace braid::nccl {
namespace {

using rma::Operation;

constexpr auto kConnectPause = std::chrono::microseconds(100);
constexpr auto kBackgroundPeriod = std::chrono::milliseconds(10);

// A request is these bits, and points to nothing.
struct RmaRequest {
  enum Awaits : uint64_t { kSent = 1, kLanded, kGet };
  static constexpr int kTicketBits = 32;

  bool isCoveredBy(rma::Ticket reached) const { return static_cast<int32_t>(reached - ticket) >= 0; }
  bool isDone(const rma::PeerStatus& status) const {
    if (awaits == kGet) return isCoveredBy(status.getsDone);
    return isCoveredBy(status.sent) && (awaits == kSent || isCoveredBy(status.landed));
  }

  uint64_t ticket : kTicketBits;
  uint64_t peer : 30;
  Awaits awaits : 2;
};

}  // namespace

RmaComm::RmaComm(Engine& engine, int device, std::shared_ptr<PluginContext> context)
    : engine_(engine), context_(std::move(context)), group_(engine, {device}, context_->trafficClass) {
  ++context_->groups;
}

RmaComm::~RmaComm() {
  --context_->groups;
  if (!background_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stopped_.notify_one();
  background_.join();
  group_.leave();
  engine_.log().info("one-sided: {} bytes put or got, and {} signals", bytes_, signals_);
}

void RmaComm::connect(std::span<const rma::GroupHandle> handles, int rank, bool isHostRma,
                      const volatile uint32_t* abortFlag) {
  isHostRma_ = isHostRma;
  for (int missing = 0;; std::this_thread::sleep_for(kConnectPause)) {
    rma::check(group_.connect(handles, rank, missing));
    if (missing < 0) break;
    if (abortFlag != nullptr && *abortFlag != 0) throw Error(Fault::kUsage, "the communicator was aborted; destroy it");
  }
  background_ = startThread("braid-rma", [this] { serveWhileNcclDoesNot(); });
  engine_.log().info("one-sided group of {} ranks is connected, for {}", handles.size(),
                     isHostRma ? "host RMA" : "GIN");
}

// NCCL may try again after a failure, on this rank alone, so only a success takes an id.
rma::WindowId RmaComm::addWindow(const rma::WindowMemory& memory) {
  rma::check(group_.addWindow(lastWindow_ + 1, memory));
  return ++lastWindow_;
}

// Programs flush all contexts and then signal on one. With several groups, that covers a put only if it is complete
// when it has landed. With one it is complete sooner, which matters since a kernel's polling slows all copies down.
void* RmaComm::post(uint32_t peer, std::optional<Operation> transfer, std::optional<Operation> signal) {
  if (std::cmp_greater_equal(peer, group_.ranks()))
    throw Error(Fault::kUsage, "there is no rank {}; give one from 0 to {}", peer, group_.ranks() - 1);
  if (transfer) transfer->inOrder |= isHostRma_;
  if (transfer && signal) group_.post(static_cast<int>(peer), *transfer);
  Operation last = signal ? *signal : transfer.value_or(Operation{});
  const bool gets = last.kind == Operation::kGet;
  last.confirm = !gets && context_->groups.load(std::memory_order_relaxed) > 1;
  const rma::Ticket ticket = group_.post(static_cast<int>(peer), last);
  bytes_ += transfer ? transfer->value : 0;
  signals_ += signal ? 1 : 0;
  ++untested_;
  const RmaRequest::Awaits awaits = gets ? RmaRequest::kGet : last.confirm ? RmaRequest::kLanded : RmaRequest::kSent;
  return std::bit_cast<void*>(RmaRequest{static_cast<uint32_t>(ticket), peer, awaits});
}

// As a rule NCCL tests each request once between two calls of progress(), and a poll for each would only slow that
// down. Where it tests more often, it is spinning, and this must make the progress.
bool RmaComm::test(void* bits) {
  const auto request = std::bit_cast<RmaRequest>(bits);
  if (request.awaits == 0 || std::cmp_greater_equal(+request.peer, group_.ranks()))
    throw Error(Fault::kUsage, "a null request was tested");
  if (testsSinceProgress_ >= untested_) progress();
  const rma::PeerStatus status = group_.status(request.peer);
  if (request.isDone(status)) {
    --untested_;
    return true;
  }
  ++testsSinceProgress_;
  if (status.sendFailure != nullptr) {
    noteFailure(*status.sendFailure);
    throw Error(*status.sendFailure);
  }
  return false;
}

void RmaComm::progress() {
  testsSinceProgress_ = 0;
  polled_.store(true, std::memory_order_relaxed);
  servePeers();
}

// A peer that has closed or exited may have done its part, so that is an error only for a request.
void RmaComm::servePeers() {
  group_.progressAll([this](int /*peer*/, const rma::PeerStatus& status) {
    if (status.sendFailure != nullptr && !status.isGone && !status.hasLeft)
      noteFailure(status.receiveFailure != nullptr ? *status.receiveFailure : *status.sendFailure);
  });
}

// NCCL polls a group only while it has a context, and a peer may still be owed a report then.
void RmaComm::serveWhileNcclDoesNot() {
  std::unique_lock lock(mutex_);
  while (!stopped_.wait_for(lock, kBackgroundPeriod, [&] { return stopping_; })) {
    if (!polled_.exchange(false, std::memory_order_relaxed)) servePeers();
  }
}

// NCCL never looks at its host RMA thread's error, so the stream would hang without a word.
void RmaComm::noteFailure(const Error& failure) {
  if (!failed_.exchange(true))
    engine_.log().writeOnce(Severity::kAlert, text("one-sided traffic has failed: {}", failure.what()));
}

}  // namespace braid::nccl
