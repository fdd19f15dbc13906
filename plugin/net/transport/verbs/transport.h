#pragma once

#include <forward_list>

#include "net/transport/verbs/lane.h"

namespace braid::verbs {

// A route of reliable connected queue pairs. A slice is an RDMA write straight into the peer's buffer, whose immediate
// tells the receiver of it. A CTS is a write into a ring that the sender polls.
class VerbsTransport final : public Transport {
 public:
  // `posted` is null at the sender. `label` names the route in errors.
  VerbsTransport(uint32_t route, const Port& port, std::string label, uint32_t batch, const NcclSettings& nccl,
                 const PostedBuffers* posted, EventQueue& events, EventLoop& loop);

  void attach(const LaneId& id, std::unique_ptr<Lane> lane, Completions& completions) override;
  void quiesce(Completions& completions) override;
  void halt() override;

  bool hasRoom() const override;
  void post(uint32_t index, std::span<const Slice> slices) override;
  void poll(Completions& completions) override;
  void catchUp() override;
  bool flush(const std::byte* data, const Memory& memory) override;

  bool sendControl(ControlMessage message) override;
  Credit sendCredit(Credit credit) override;

  Sequence sendCts(Sequence first, bool urgent) override;
  Sequence receiveCts(Sequence next, Sequence limit, CtsTable& table) override;
  void updateCts(Sequence buffer, Cts& cts) override;
  void requestCts() override {}  // the receiver never holds one back from a sender that waits

  // An eager message would need a copy at the receiver, where a slice needs none.
  bool sendEager(const EagerMessage& /*message*/) override { return false; }
  EagerProgress advanceEager(bool /*peerHasLeft*/) override { return {}; }
  bool eagerIsReceived() override { return true; }

  AckProgress progress() override;
  void adaptTo(PathKind /*path*/) override {}
  bool sawLoss() override { return false; }           // the NIC retransmits, and does not say so
  Hangup hangup() override { return Hangup::kNone; }  // a queue pair does not learn that its peer has gone

 private:
  // The `wr_id` of a signalled request. The CompletionQueue adds up those of successive ones.
  struct WrCookie {
    uint16_t reserved = 0;  // places on the completion queue
    uint16_t slices = 0;
    uint16_t controlSignals = 0;
    uint16_t pings = 0;
  };

  bool isSender() const { return buffers_ == nullptr; }
  void submit(VerbsLane& lane, ibv_send_wr& first, ibv_send_wr& last, WrCookie cookie);
  bool submitControl(ibv_send_wr& write);
  bool sendImmediate(Immediate immediate);
  [[gnu::noinline]] Sequence sendSeveralCts(Sequence first, Sequence end);
  bool writeCts(Sequence first, uint32_t count);
  void ping(VerbsLane& lane);
  [[gnu::noinline]] void report(Completions& completions);
  void collect(Completions& completions);
  void onSent(uint8_t index, WrCookie cookie, Completions& completions);
  void onImmediate(uint8_t index, Immediate immediate, Completions& completions);
  [[gnu::noinline]] void onOther(uint8_t index, Immediate immediate, Completions& completions);
  [[gnu::cold, gnu::noinline]] void onError(const WorkCompletion& failed);
  [[gnu::cold, gnu::noinline]] void fail(std::string why);
  void replaceLane(uint32_t index, std::unique_ptr<VerbsLane> lane, Completions& completions);

  const Nic& nic_;
  const std::string label_;
  const uint32_t adaptiveAbove_;  // longer slices go apart from their immediates
  const PostedBuffers* const buffers_;
  EventQueue& events_;
  EventLoop& loop_;

  Generation generation_ = 0;
  bool hasControlOut_ = false;  // a control message that no completion covers yet
  uint32_t watchedWrites_ = 0;
  bool failed_ = false;
  bool unflushed_ = false;
  uint32_t inFlight_ = 0;  // the sender's slices
  Credit ungranted_ = 0;   // that the sender has asked for
  // There is one for each completion queue that its lanes use, and the lanes fill them to the end.
  std::forward_list<CompletionQueue::Inbox> inboxes_;
  WorkCompletions taken_;
  std::array<std::unique_ptr<VerbsLane>, kFlushLane + 1> lanes_;
};

}  // namespace braid::verbs
