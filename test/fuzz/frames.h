// A real SendComm or RecvComm faces a made-up peer. An input is its Casting, and then a script of Steps.
#pragma once

#include "lone_process.h"
#include "target.h"

namespace braid::fuzz {

inline constexpr uint32_t kPeerRoutes = 2;
inline constexpr uint32_t kPeerLanes = 2;  // on each, at first

// The other end of the lanes of one kind.
class MadeUpPeer {
 public:
  virtual bool hasControlLane() const = 0;
  virtual std::vector<MemoryRegistry::RouteNic> nics() = 0;
  virtual std::unique_ptr<Transport> makeTransport(uint32_t route, const PostedBuffers* posted, EventQueue& events) = 0;
  // Returns the comm's end of a new lane, or null if the script has had enough of them.
  virtual std::unique_ptr<Lane> openLane(End end, const LaneId& id) = 0;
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
  kNewLane,  // a receiver's route, lane and generation; or whether the oldest lane that the sender asked for is refused
  kProbe,    // with a control message (4 bytes)
  kDrain,
  kPeer,  // and any higher value
};

// Returns "completed" with the sizes of the messages, and any error.
std::string playFrames(Input script, MadeUpPeer& peer);

// For seeds.
inline std::string post(uint16_t size, uint8_t flags = 0) { return packed(kPost, size, flags); }

}  // namespace braid::fuzz
