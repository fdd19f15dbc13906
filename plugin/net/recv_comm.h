#pragma once

#include "net/comm.h"

namespace braid {

// It has no defaults, so that room for eight costs nothing.
struct ReceiveBuffer {
  std::byte* data;
  size_t size;
  int tag;
  const Memory* memory;
};

// The receiving end. It sends a CTS for each buffer, passes credit from its rails' CreditSchedulers to the sender, and
// counts the bytes that arrive. So slices may come in any order, and be cut anew for a replay.
class RecvComm final : public Comm {
 public:
  RecvComm(const std::shared_ptr<Connection>& connection, const Settings& settings, const Clock& clock, Log& log,
           telemetry::Publisher& publisher);

  // Makes one request for up to 8 messages. Null means "later". `profilerParents` is null, or has a handle for each.
  Request* receive(std::span<const ReceiveBuffer> buffers, void* const* profilerParents = nullptr);
  // Makes received buffers visible to the GPU. Null means that they are.
  Request* flush(std::span<const ReceiveBuffer> buffers);
  // Whether so many bytes of the write with this slot have arrived. If so, they are taken off the slot's count.
  bool takeWritten(uint32_t slot, uint32_t bytes);
  bool takesWrites() const { return routes_[0].transport->traits.takesWrites; }

 private:
  struct Receive : Request {
    uint32_t count = 0;  // 0 for a flush
    uint32_t unfilled = 0;
    std::array<int, kMaxBuffersPerReceive> sizes{};
    RouteMask flushing = 0;
    const Memory* flushed = nullptr;
  };

  // How far the buffer in a slot is filled.
  struct Fill {
    static constexpr uint64_t kUnsized = UINT64_MAX;

    Receive* owner = nullptr;  // null once filled
    uint32_t position = 0;     // among the owner's buffers
    uint64_t bytes = 0;
    uint64_t size = kUnsized;   // once the last slice has said
    Stager::Ticket upload = 0;  // the last of its copies to the GPU
  };

  struct InboundRoute {
    std::unique_ptr<CreditScheduler::Account> account;  // null with groups off
    Credit unsentCredit = 0;
    uint64_t bytes = 0;
  };

  [[gnu::noinline]] void watchReceive(Receive& receive, std::span<const ReceiveBuffer> buffers,
                                      void* const* profilerParents);
  void post(const ReceiveBuffer& buffer, Receive& owner, uint32_t position);
  bool ctsIsDue() const;
  void sendCts(bool urgent);
  void repeatCts();

  [[gnu::noinline]] void complete();
  [[gnu::noinline]] void sendWhatIsOwed();
  void onArrival(const Completion& arrival);
  void onWritten(const Completion& slice);
  void countArrived(uint32_t route, uint32_t bytes);
  void onEager(const Completion& message);
  [[gnu::noinline]] void upload(uint32_t slot, uint32_t offset, uint32_t length);
  [[gnu::cold, gnu::noinline]] void trace(const Fill& fill, const RailStatus& rail, uint32_t bytes,
                                          uint8_t flags) const;
  void onAllArrived(uint32_t slot);
  void finish(uint32_t slot);
  [[gnu::noinline]] void finishLocalWork();
  [[gnu::noinline]] void onOtherCompletion(const Completion& completion);
  void requireBounceBuffers() const;

  bool isScheduled(uint32_t bytes) const { return bytes > kMaxUnscheduledBytes && inbound_.front().account; }
  CreditScheduler::Account& account(uint32_t route);
  [[gnu::noinline]] void sendGrants(bool all);

  RouteManager& manager() override { return manager_; }
  void progress() override;
  void onTick(bool unpolled, Time now) override;
  bool busy() const override;
  StagingGate::Unfinished unfinished() const override;
  bool uses(const Memory& memory) const override;
  bool hasUnmetReceives() const override { return awaited() != telemetry::Wait::kNothing; }
  bool waitsForPeer(const Request& request) const override;
  void release(Request& request, int* sizes) override;
  bool mayClose(Time now) override { return !hasReceived_ || manager_.announceClose(posted_.oldest, now); }
  void halt() override;
  telemetry::Wait awaited() const override;
  void describe(telemetry::ConnectionRecord& record) const override;

  PostedBuffers posted_;  // before the routes, whose workers read it
  RouteTable routes_;
  RecvRouteManager manager_;
  const RailLoad& outbound_;  // what this process sends on the primary rail
  const uint32_t ctsBatch_;
  const bool hasSeveralRoutes_;
  const bool takesEager_;
  std::vector<InboundRoute> inbound_;
  RouteMask asking_ = 0;  // the routes on which credit is owed

  Transport* ctsCarrier_ = nullptr;  // null while no route can carry them
  Sequence ctsSent_ = 0;
  bool ctsIsUrgent_ = false;
  bool senderIsBacklogged_ = false;
  bool mixedTags_ = false;
  bool hasReceived_ = false;
  uint32_t unfilled_ = 0;

  RequestPool<Receive, kMaxReceives> receives_{*this};
  RequestPool<Receive, kMaxReceives> flushRequests_{*this};
  std::vector<Receive*> flushes_;           // oldest first
  Ring<uint32_t, kMaxMessages> uploading_;  // slots in which all has arrived, but is not yet on the GPU
  std::array<Fill, kMaxMessages> fills_;
  uint64_t eagerBytes_ = 0;
  std::array<uint32_t, kMaxMessages> written_{};  // bytes, by slot
};

}  // namespace braid
