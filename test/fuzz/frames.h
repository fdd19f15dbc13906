// A real Sender or Receiver faces a made-up peer. An input is its Casting, and then a script of Steps.
#pragma once

#include "net/established.h"
#include "target.h"

namespace braid::fuzz {

inline constexpr uint32_t kPeerRoutes = 2;
inline constexpr uint32_t kPeerLanes = 2;  // on each, at first

// The other end of the lanes of one kind.
class MadeUpPeer {
 public:
  virtual Transport<SendLanes> faceSender(const std::shared_ptr<Mailbox>& mailbox) = 0;
  virtual Transport<ReceiveLanes> faceReceiver(const std::shared_ptr<Mailbox>& mailbox) = 0;
  // Hands the connection a new lane, as its annex or its supplier does.
  virtual void addLane(const Place& place) = 0;
  // Does one thing that the script says.
  virtual void act(Input& script) = 0;

 protected:
  ~MadeUpPeer() = default;
};

enum Casting : uint8_t { kAsReceiver = 0, kAsSender = 1, kWithFailover = 2, kWithGroups = 4 };

enum Step : uint8_t {
  kPost,     // a size (2 bytes), and a byte of flags with the tag
  kTest,     // all requests
  kTick,     // after so many milliseconds
  kNewLane,  // a receiver's route, lane and generation; or whether the sender's oldest order fails
  kKnock,    // with a note (4 bytes)
  kDrain,
  kPeer,  // and any higher value
};

// Returns "completed" with the sizes of the messages, and any error.
std::string playFrames(Input script, MadeUpPeer& peer);

// For seeds.
inline std::string post(uint16_t size, uint8_t flags = 0) { return packed(kPost, size, flags); }

}  // namespace braid::fuzz
