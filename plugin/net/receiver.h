#pragma once

#include "base/ring.h"
#include "net/admission.h"
#include "net/eager_stash.h"
#include "net/request_pool.h"

namespace braid {

struct ReceiveBuffer {
  uint32_t capacity() const { return static_cast<uint32_t>(std::min(size, kMaxMessageBytes)); }

  std::byte* data = nullptr;
  size_t size = 0;
  int tag = 0;
  const Memory* memory = nullptr;
};

// The receiving end. It advertises buffers, and counts slices into them.
class Receiver final : public Connection, ReceiveLanes::Observer {
 public:
  Receiver(Established<ReceiveLanes> established, const Clock& clock);
  ~Receiver() override { lanes_->halt(); }

  // One request for up to 8 messages. Null means "later".
  Request* receive(std::span<const ReceiveBuffer> buffers);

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
    Receive* owner = nullptr;  // null once filled
    uint32_t position = 0;     // among the owner's buffers
    Sequence sequence = 0;
    ReceiveBuffer buffer;
    bool prepaid = false;
    uint64_t bytes = 0;
    uint32_t slices = 0;
    uint32_t total = 0;  // 0 until the sender has said
  };

  void open(const ReceiveBuffer& buffer, Receive& owner, uint32_t position);
  void place(Slot& slot, std::span<const std::byte> payload);
  void fill(Slot& slot);
  bool shouldPublish() const;
  void publish();

  void onArrival(uint32_t route, const Arrival& arrival) override;
  void onEager(const EagerMessage& message) override;
  void onAsk(uint32_t route, Credit credit) override { admission_.onAsk(route, credit); }
  void onCaution(uint32_t route, uint32_t level) override { admission_.onCaution(route, level); }

  Lanes& lanes() override { return *lanes_; }
  void advance() override;
  void tend(bool neglected) override;
  bool busy() const override { return oldest_ != next_ || !flushes_.empty() || unpublished_.any || admission_.owes(); }
  bool uses(const Memory& memory) const override;
  void retire(Request& request, int* sizes) override;
  void onHalt() override { admission_.leave(); }

  const std::unique_ptr<ReceiveLanes> lanes_;
  const LaneTraits traits_;
  const std::vector<RouteUse> routes_;
  RailBytes* const eagerBytes_;
  const std::shared_ptr<void> annex_;
  Admission admission_;
  RequestPool<Receive, kMaxReceives> receives_;
  RequestPool<Receive, kMaxReceives> flushRequests_;
  Ring<Receive*, kMaxReceives> flushes_;

  std::array<Slot, kMaxMessages> slots_;
  Sequence oldest_ = 0;
  Sequence next_ = 0;
  uint32_t unfilled_ = 0;
  EagerStash stash_;
  uint32_t eagerPlaced_ = 0;

  // What the sender has not been told yet.
  struct {
    bool any = false;
    uint32_t buffers = 0;  // that it cannot fill without their adverts
    uint32_t eagerMessages = 0;
    uint32_t eagerBytes = 0;
  } unpublished_;
  bool senderHasQueue_ = false;
  bool mixedTags_ = false;
};

}  // namespace braid
