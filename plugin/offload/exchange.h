// One worker's share of all-to-all.
//
// A block goes in passes of one slot each, and an empty block in one empty pass. The passes between two ranks are
// counted over all calls, and take the two planes in turn. Each is a put and then a token, which names call and pass.
// A plane is written again only once the peer has said that it took the last pass out. For a call's last pass that word
// travels with the next call's data, so small calls cost one message for each peer, with no barrier and no reset.
#pragma once

#include "offload/channel.h"
#include "offload/layout.h"
#include "offload/mover.h"

namespace braid::offload {

class Exchange {
 public:
  // The channels stand in the order in which their peers are served.
  Exchange(const Layout& layout, std::byte* planes, Mover& mover, std::span<Channel> channels);

  void begin(uint64_t number, const Call& call);
  // True if anything moved. Throws if a peer that it waits for is gone, or has other sizes.
  bool advance();
  // All sends are quiet, and the mover has been asked for all copies.
  bool isDone() const;
  // What an unfinished call waits for.
  std::string describeWait() const;

 private:
  using ByPlane = std::array<Mover::Ticket, kPlanes>;

  struct Sending {
    std::span<const std::byte> block;
    uint64_t passes = 0;
    uint64_t filled = 0;
    uint64_t sent = 0;
    ByPlane fills{};
    std::array<Outbox::Mark, kPlanes> marks{};
  };

  struct Receiving {
    std::span<std::byte> block;
    uint64_t passes = 0;
    uint64_t taken = 0;
  };

  struct Partner {
    Channel* channel;
    Sending out;
    Receiving in;
    // Over all calls.
    uint64_t sent = 0;
    uint64_t taken = 0;
    uint64_t consumed = 0;
    uint64_t acknowledged = 0;
    ByPlane drains{};
  };

  // The rank's own block, which needs no network.
  struct OwnCopy {
    Call::Blocks rest;
    ByPlane tickets{};
    uint64_t count = 0;
  };

  bool copyOwn();
  bool fill(Partner& partner);
  bool send(Partner& partner);
  bool take(Partner& partner);
  bool acknowledge(Partner& partner);
  void admitNextGroup();

  size_t bytesInPass(size_t blockBytes, uint64_t pass) const;
  uint64_t tokenFor(uint64_t pass) const { return number_ << 32 | (pass + 1); }
  static bool hasPlane(const Partner& partner);
  static bool hasSent(const Partner& partner);
  static bool isSmall(const Partner& partner) { return partner.out.block.size() <= kParcelBytes; }

  const Layout& layout_;
  std::byte* planes_;
  Mover& mover_;
  std::vector<Partner> partners_;
  bool copiesOwn_ = false;
  OwnCopy own_;
  uint64_t number_ = 0;
  size_t admitted_ = 0;  // partners after these send only if they are small
};

}  // namespace braid::offload
