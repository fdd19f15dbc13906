#pragma once

#include "net/comm.h"

namespace braid {

// The sending end. It matches each message to the oldest CTS with its tag, and hands it to the Scheduler. One
// may leave without that, where the transport has eager messages.
class SendComm final : public Comm {
 public:
  SendComm(const std::shared_ptr<Connection>& connection, const Settings& settings, const Clock& clock, Log& log,
           telemetry::Publisher& publisher);

  // Null means "later": there is no CTS for it yet.
  Request* send(std::span<const std::byte> message, int tag, const Memory* memory, void* profilerParent = nullptr);

  // An RDMA write, which needs no CTS. The receiver counts its bytes under `slot`. It leaves with the next send or
  // test. Null means that no active route can place it. If its routes fail, finishWrite() reports fewer bytes.
  Request* write(std::span<const std::byte> bytes, const Memory& memory, const RemoteMemory& to, uint32_t slot);
  // As test(), with the bytes that have been delivered.
  std::optional<uint32_t> finishWrite(Request& write);
  bool takesWrites() const { return routes_[0].transport->traits.takesWrites; }

 private:
  [[gnu::noinline, gnu::flatten]] Request* sendWatched(std::span<const std::byte> message, int tag,
                                                       const Memory* memory, void* profilerParent);
  Request* tryToSend(std::span<const std::byte> message, int tag, const Memory* memory);
  Request* match(std::span<const std::byte> message, int tag, const Memory* memory);
  [[gnu::noinline]] Request* sendEager(std::span<const std::byte> message, int tag, const Memory* memory,
                                       Sequence buffer);
  [[gnu::noinline]] void advanceEager();
  void receiveCts();
  void markMatched(Sequence buffer);
  bool hasUnmatchedSibling(Sequence buffer) const;

  RouteManager& manager() override { return manager_; }
  [[gnu::noinline]] void progress() override;
  void onTick(bool unpolled, Time now) override;
  bool busy() const override { return scheduler_.busy() || hasEagerOut_; }
  StagingGate::Unfinished unfinished() const override;
  bool uses(const Memory& memory) const override;
  bool isSender() const override { return true; }
  bool hasUnmetSends() const override { return scheduler_.busy() || !pendingEager_.empty(); }
  void release(Request& request, int* sizes) override;
  bool mayClose(Time now) override;
  void halt() override;
  telemetry::Wait awaited() const override;
  void describe(telemetry::ConnectionRecord& record) const override;

  RequestPool<Send, kMaxMessages> sends_{*this};
  RouteTable routes_;
  Transport& primary_;  // it takes the eager messages, for all routes
  Scheduler scheduler_;
  SendRouteManager manager_;

  Sequence oldestCts_ = 0;  // that no message has matched
  Sequence nextCts_ = 0;
  std::array<bool, kMaxMessages> matched_{};
  CtsTable cts_;

  std::vector<int> tagsAhead_;       // of eager messages whose CTS is still to come
  std::vector<Send*> pendingEager_;  // whose buffers are still needed
  bool hasEagerOut_ = false;
  std::optional<int> lastTag_;
  bool mixedTags_ = false;
  uint64_t eagerBytes_ = 0;
};

}  // namespace braid
