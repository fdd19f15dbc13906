#pragma once

#include "net/failover.h"
#include "net/request_pool.h"

namespace braid {

// The sending end. It matches each message to the oldest advertised buffer with its tag.
class Sender final : public Connection, SendLanes::Observer {
 public:
  Sender(Established<SendLanes> established, const Surroundings& surroundings);
  ~Sender() override { link_.halt(); }

  // Null means "later": no buffer is advertised for it yet.
  Request* send(std::span<const std::byte> message, int tag, const Memory* memory, void* profilerParent = nullptr);

 private:
  struct Offer {
    Advert advert;
    bool taken = true;
  };

  [[gnu::noinline, gnu::flatten]] Request* sendWatched(std::span<const std::byte> message, int tag,
                                                       const Memory* memory, void* profilerParent);
  Request* tryToSend(std::span<const std::byte> message, int tag, const Memory* memory);
  Request* start(std::span<const std::byte> message, int tag, const Memory* memory);
  bool mayBeEager(size_t size, const Memory* memory) const;
  std::optional<Sequence> findOffer(int tag, size_t size) const;
  const Advert& takeOffer(Sequence buffer);
  [[gnu::noinline]] Request* sendEager(std::span<const std::byte> message, int tag, std::optional<Sequence> buffer);
  Request* sendSliced(std::span<const std::byte> message, const Memory* memory, Sequence buffer);
  void finishSafeSends();
  Send& newSend(size_t size);

  void onAdvert(Sequence buffer, const Advert& advert) override;
  [[gnu::flatten]] void onDelivered(uint32_t route, uint32_t lane, uint32_t slices) override {
    dispatcher_.onDelivered(route, lane, slices);
  }
  void onGrant(uint32_t route, Credit credit) override { dispatcher_.onGrant(route, credit); }

  Lanes& mainLanes() override { return lanes_; }
  Warden& warden() override { return failover_; }
  [[gnu::noinline]] void advance() override;
  void tend(bool neglected) override;
  bool busy() const override { return dispatcher_.busy() || !eagerFlushed_ || !unsafe_.empty(); }
  bool uses(const Memory& memory) const override;
  void retire(Request& request, int* sizes) override;
  bool mayClose(Time now) override;
  void halt() override;
  watch::Wait awaited() const override;
  void describe(watch::ConnectionRecord& record) const override;

  const Established<SendLanes> link_;
  SendLanes& lanes_;  // the main ones
  const uint32_t eagerLimit_;
  Dispatcher dispatcher_;
  Failover failover_;
  RequestPool<Send, kMaxMessages> sends_;

  std::array<Offer, kMaxMessages> offers_;
  Sequence oldestOffer_ = 0;
  Sequence nextOffer_ = 0;
  std::vector<int> tagsAhead_;  // of eager messages whose adverts are still to come
  std::vector<Send*> unsafe_;   // eager ones that the peer may not get if this end closes now
  bool eagerFlushed_ = true;
  uint64_t eagerBytes_ = 0;
};

}  // namespace braid
