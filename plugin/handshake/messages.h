// The handshake. The dialer will send and the answerer will receive.
//
//   every stream   Greeting ->  <- Verdict
//   first stream   Introduction ->  <- Introduction
//                  VerbsOffer ->  <- VerbsAnswer, or a stream for each TCP lane: in rounds, until routes are proven
//                  Commit ->  <- Ready
//                  one byte ->, when NCCL takes the connection
//   a knock        Knock ->  <- Ready, from either end
//   a later lane   Extension ->, and for verbs VerbsOffer ->  <- VerbsAnswer, then Ready ->
//                  <- Ready; a TCP lane or express is this very stream
//
// Either side may send a Refusal instead of its next message.
#pragma once

#include "common/settings.h"
#include "handshake/codec.h"
#include "handshake/handle.h"
#include "net/telemetry/identity.h"
#include "route/pairing.h"
#include "verbs/queue_pair.h"
#include "verbs/wire.h"

namespace braid {

// Names a TCP lane or a verbs route that the dialer may later commit to.
using Ticket = uint32_t;
inline constexpr Ticket kFirstStream = 0;
inline constexpr Ticket kMaxTicket = 1024;
// For the ends of a connection under way.
inline constexpr Ticket kToReceiver = kMaxTicket + 1;
inline constexpr Ticket kToSender = kMaxTicket + 2;

// For a stranger that says nothing. A real peer that was this slow dials again.
inline constexpr auto kGreetingTimeout = std::chrono::seconds(5);

struct Greeting {
  Signature signature = Signature::ours();
  Secret secret{};
  Ticket ticket = kFirstStream;
};

struct Verdict {
  Signature signature = Signature::ours();
  uint32_t admitted = 0;
};

enum class MessageType : uint32_t {
  kRefusal = 1,
  kIntroduction,
  kVerbsOffer,
  kVerbsAnswer,
  kCommit,
  kReady,
  kExtension,
  kKnock
};

struct Refusal {
  static constexpr auto kType = MessageType::kRefusal;
  void write(Writer& writer) const;
  static Refusal read(Reader& reader);

  Fault fault = Fault::kRemote;
  std::string reason;
};

struct Introduction {
  static constexpr auto kType = MessageType::kIntroduction;
  void write(Writer& writer) const;
  static Introduction read(Reader& reader);

  bool hasRdma() const { return !endpoints.empty() && endpoints.front().link != Link::kIp; }
  watch::Identity identity() const;

  std::string host;
  uint64_t process = 0;
  bool forbidsTcp = false;
  uint32_t eagerBytes = 0;
  uint32_t extraLanes = 0;    // beyond the first: those that the dialer would like, or that the answerer can spare
  bool lanesWereSet = false;  // by the dialer's user
  std::vector<EndpointInfo> endpoints;
  std::string tunerDigest;
  // For the counters and the trace.
  int32_t pid = 0;
  int32_t rank = watch::kNoRank;
  uint64_t connection = 0;  // the dialer's names it at both ends
};

struct VerbsOffer {
  struct Route {
    Ticket ticket = 0;
    Pair pair;                  // `local` is the dialer's
    verbs::RemoteAddress ring;  // for adverts, with a route's first lane
    std::vector<verbs::QueuePairInfo> lanes;
  };

  static constexpr auto kType = MessageType::kVerbsOffer;
  void write(Writer& writer) const;
  static VerbsOffer read(Reader& reader);

  uint8_t serviceLevel = 0;
  uint8_t trafficClass = 0;
  uint32_t flowLabel = 0;
  std::vector<Route> routes;
};

struct VerbsAnswer {
  struct Route {
    std::vector<verbs::QueuePairInfo> lanes;  // empty if it failed
    verbs::RemoteAddress scratch;             // for the probe
    Refusal failure;
  };

  static constexpr auto kType = MessageType::kVerbsAnswer;
  void write(Writer& writer) const;
  static VerbsAnswer read(Reader& reader);

  std::vector<Route> routes;
};

struct Commit {
  struct Route {
    Pair pair;
    std::vector<Ticket> tickets;  // one for a verbs route, one for each lane of a TCP route; none if it starts closed
  };

  static constexpr auto kType = MessageType::kCommit;
  void write(Writer& writer) const;
  static Commit read(Reader& reader);

  bool verbs = false;
  std::vector<Route> routes;
  std::vector<Pair> lastResort;  // TCP's, after verbs routes
  uint32_t expressRoute = 0;     // of TCP routes: the one that the first stream counts as part of
};

// The place of a lane that joins a connection under way.
struct Extension {
  static constexpr auto kType = MessageType::kExtension;
  void write(Writer& writer) const;
  static Extension read(Reader& reader);

  Place place;
  bool vital = false;
};

struct Knock {
  static constexpr auto kType = MessageType::kKnock;
  void write(Writer& writer) const;
  static Knock read(Reader& reader);

  std::vector<uint32_t> notes;
};

struct Ready {
  static constexpr auto kType = MessageType::kReady;
  void write(Writer& /*writer*/) const {}
  static Ready read(Reader& /*reader*/) { return {}; }
};

}  // namespace braid
