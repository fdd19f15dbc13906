#pragma once

#include "common/ring.h"
#include "net/admission.h"
#include "net/connection.h"
#include "net/eager_stash.h"
#include "net/fences.h"
#include "net/request_pool.h"

namespace braid {

// It has no defaults, so that room for eight costs nothing.
struct ReceiveBuffer {
  std::byte* data;
  size_t size;
  int tag;
  const Memory* memory;
};

// The receiving end. It advertises buffers, and counts bytes into them.
class Receiver final : public Connection, Fences::Client {
 public:
  Receiver(Established<ReceiveLanes> established, const Surroundings& surroundings);
  ~Receiver() override { link_.halt(); }

  // One request for up to 8 messages. Null means "later". `profilerParents` is null, or has a handle for each.
  Request* receive(std::span<const ReceiveBuffer> buffers, void* const* profilerParents = nullptr);

  // Makes received buffers visible to the GPU. Null means that they are.
  Request* flush(std::span<const ReceiveBuffer> buffers);

 private:
  // A flush is a receive of no buffers, with a ticket.
  struct Receive : Request {
    uint32_t count = 0;
    uint32_t unfilled = 0;
    std::array<int, kMaxBuffersPerReceive> sizes{};
    uint64_t ticket = 0;
    const Memory* flushing = nullptr;
  };

  struct Slot {
    static constexpr uint64_t kUnsized = UINT64_MAX;

    Receive* owner = nullptr;  // null once filled
    uint32_t position = 0;     // among the owner's buffers
    Sequence sequence = 0;
    ReceiveBuffer buffer{};
    uint32_t capacity = 0;
    Crowd crowd = kUngated;
    RouteMask routes = 0;  // as advertised
    uint64_t bytes = 0;
    uint64_t size = kUnsized;   // once the last slice has said
    Stager::Ticket upload = 0;  // the last of its copies to the GPU
  };

  Slot& slotOf(Sequence buffer) { return slots_[buffer % kMaxMessages]; }
  [[gnu::noinline]] void watchReceive(Receive& receive, std::span<const ReceiveBuffer> buffers,
                                      void* const* profilerParents);
  [[gnu::cold, gnu::noinline]] void traceArrival(const Slot& slot, const RailBytes& rail, uint32_t bytes,
                                                 uint8_t flags) const;
  void open(const ReceiveBuffer& buffer, Receive& owner, uint32_t position);
  void advertise(Slot& slot);
  [[gnu::noinline]] void openForStreams(ReceiveLanes& lanes, const Slot& slot);
  void updateAdverts();
  [[gnu::noinline]] void place(Slot& slot, std::span<const std::byte> payload);
  [[gnu::noinline]] void upload(Slot& slot, uint32_t offset, uint32_t length);
  void onAllArrived(Slot& slot);
  void fill(Slot& slot);
  [[gnu::noinline]] void finishLocalWork();
  bool shouldPublish() const;
  void publish();

  void onArrival(uint32_t route, uint32_t lane, const Arrival& arrival) override;
  void onEager(const EagerMessage& message) override;
  void onAsk(uint32_t route, Credit credit) override { admission_.onAsk(route, credit); }
  void onCaution(uint32_t route, uint32_t level) override { admission_.onCaution(route, level); }
  void onOpening(uint32_t route) override;
  void onFenced(uint32_t route) override;
  void onLanesChanged() override;

  Lanes& mainLanes() override { return lanes_; }
  Warden& warden() override { return fences_; }
  void advance() override;
  void tend(bool neglected) override;
  bool busy() const override { return oldest_ != next_ || !flushes_.empty() || unpublished_.any || admission_.owes(); }
  bool uses(const Memory& memory) const override;
  bool waitsForPeer(const Request& request) const override;
  void retire(Request& request, int* sizes) override;
  bool mayClose(Time now) override { return fences_.takeLeave(oldest_, now); }
  void halt() override;
  watch::Wait awaited() const override;
  void describe(watch::ConnectionRecord& record) const override;

  const Established<ReceiveLanes> link_;
  ReceiveLanes& lanes_;  // the main ones
  const LaneTraits traits_;
  const RouteMask staged_;  // of the main routes
  const bool hasSeveralRoutes_;
  ReceiveLanes* lastResort_ = nullptr;  // while it is in use
  Admission admission_;
  Fences fences_;
  Ring<Slot*, kMaxMessages> uploading_;  // all has arrived, but not on the GPU
  RequestPool<Receive, kMaxReceives> receives_;
  RequestPool<Receive, kMaxReceives> flushRequests_;
  Ring<Receive*, kMaxReceives> flushes_;

  std::array<Slot, kMaxMessages> slots_;
  Sequence oldest_ = 0;
  Sequence next_ = 0;
  uint32_t unfilled_ = 0;
  EagerStash stash_;
  uint32_t eagerPlaced_ = 0;
  uint64_t eagerBytes_ = 0;
  std::array<uint64_t, kMaxRoutes> routeBytes_{};

  // What the sender has not been told yet.
  struct {
    bool any = false;
    bool urgent = false;
    uint32_t buffers = 0;  // that it cannot fill without their adverts
    uint32_t eagerMessages = 0;
    uint32_t eagerBytes = 0;
  } unpublished_;
  bool senderHasQueue_ = false;
  bool mixedTags_ = false;
};

}  // namespace braid
