// One worker's share of a call's messages. Each pair of ranks keeps its own count, so ranks need not make the same
// calls.
//
// An eager message goes through a ring, and waits in the receiver's memory. A larger one goes in passes of one slot
// each, which take the pair's two planes in turn. A pass is a put and then a token with its number, and a plane is
// written again only once the peer has said that it took the last pass out.
#pragma once

#include "collectives/offload/copy_engine.h"
#include "collectives/offload/layout.h"
#include "collectives/offload/peer_channel.h"

namespace braid::offload {

class Exchange {
 public:
  // The channels stand in the order in which their peers are served.
  Exchange(const EngineLayout& layout, Slots slots, CopyEngine& copyEngine, std::span<PeerChannel> channels);

  void begin(const OffloadCall& call);
  // True if anything moved. Throws if a peer that it waits for is gone, or has other sizes.
  bool advance();
  // Tells peers which planes are free again, also between calls. True if it told one.
  bool acknowledge();
  // Nothing more is needed of the call's buffers, once the copy engine has made the copies that it was asked for.
  bool isDone() const;
  // What an unfinished call waits for.
  std::string describeWait() const;

 private:
  using ByPlane = std::array<CopyEngine::CopyTicket, kPlanes>;

  // One direction's messages in this call, which go one after another.
  struct Queue {
    bool isDone() const { return next == blocks.size(); }
    std::span<std::byte> block() const { return blocks[next]; }

    std::vector<std::span<std::byte>> blocks;
    size_t next = 0;
    uint64_t passes = 0;  // of that block, so far
  };

  struct Partner {
    PeerChannel* channel;
    Queue out;
    Queue in;
    uint64_t filled = 0;  // passes of the outgoing block
    ByPlane fills{};
    std::array<rma::Ticket, kPlanes> marks{};
    ByPlane drains{};
    CopyEngine::CopyTicket eagerDrain = CopyEngine::kNoCopy;
    // Passes, over all calls.
    uint64_t sent = 0;
    uint64_t taken = 0;
    uint64_t acknowledged = 0;
  };

  bool copyOwn();
  bool fill(Partner& partner);
  bool sendEager(Partner& partner);
  bool sendPass(Partner& partner, bool mayStart);
  bool takeEager(Partner& partner);
  bool takePass(Partner& partner);

  std::span<std::byte> partOf(std::span<std::byte> block, uint64_t pass) const;
  bool mayOverwrite(const Partner& partner) const;
  static bool hasPassInFlight(const Partner& partner);
  static bool hasNextPass(const Partner& partner);
  static bool hasNextBlock(const Partner& partner);

  const EngineLayout& layout_;
  Slots slots_;
  CopyEngine& copyEngine_;
  std::vector<Partner> partners_;
  std::vector<Partner*> partnerOf_;  // by rank; null for another worker's
  Partner own_{};                    // the rank's messages to itself, which need no network
};

}  // namespace braid::offload
