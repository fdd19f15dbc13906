// What connection managers say to each other. The connector will send data, and the acceptor will receive it.
//
//   every stream    Hello ->  <- HelloReply
//   first stream    HostInfo ->  <- HostInfo
//                   lanes, in rounds, until routes are proven
//                   Commit ->  <- Ready
//                   one byte ->, when NCCL takes the connection
//   queue pairs     LaneRequest ->  <- LaneReply, and the connector probes them
//                   After the Commit this takes a stream of its own, and ends with Ready ->  <- Ready.
//   a TCP lane      LaneRequest ->  <- Ready, on the stream that becomes the lane
//   a probe         Probe ->  <- Ready, from either end
//
// Either side may send a Refusal instead of its next message.
#pragma once

#include "common/codec.h"
#include "net/cm/pairing.h"
#include "net/telemetry/identity.h"
#include "net/transport/events.h"
#include "net/transport/verbs/queue_pair.h"

namespace braid {

using Secret = std::array<std::byte, 16>;

// The first bytes of a handle, and of each direction of a stream. They stay the same in all versions.
struct Signature {
  bool isBraid() const { return magic == Signature().magic; }

  std::array<char, 6> magic{'B', 'R', 'A', 'I', 'D', '\0'};
  uint16_t version = kProtocolVersion;
};

// What a listener tells its one peer, through NCCL.
//
//   bytes 0-5 "BRAID\0", 6-7 the protocol version, 8-23 the secret, 24 the number of addresses,
//   then for each: 4 or 6, the port (2 bytes), and the address (4 or 16). Numbers are little-endian.
struct Handle {
  static constexpr size_t kBytes = 128;

  // Leaves out the addresses that don't fit.
  void store(std::span<std::byte, kBytes> bytes) const;
  // Throws for another plugin's handle, or another version's.
  static Handle load(std::span<const std::byte, kBytes> bytes);

  Secret secret{};
  std::vector<SocketAddress> addresses;  // the best first
};

// A stream that has not sent its Hello by then is dropped. A real peer that was this slow dials again.
inline constexpr auto kHelloTimeout = std::chrono::seconds(5);

struct Hello {
  enum Purpose : uint32_t { kFirstStream, kToAcceptor, kToConnector };

  Signature signature;
  Secret secret{};
  Purpose purpose = kFirstStream;
};

struct HelloReply {
  Signature signature;
  uint32_t admitted = 0;
};

enum class MessageType : uint32_t { kRefusal = 1, kHostInfo, kLaneRequest, kLaneReply, kCommit, kReady, kProbe };

// Each message lists its fields once, with their bounds, for both FieldWriter and FieldReader.

struct Refusal {
  static constexpr auto kType = MessageType::kRefusal;
  void fields(auto& io) {
    io.upTo(fault, Fault::kRemote, "a fault");
    io(reason);
  }

  Fault fault = Fault::kRemote;
  std::string reason;
};

struct HostInfo {
  static constexpr auto kType = MessageType::kHostInfo;
  static constexpr uint32_t kMaxEndpoints = 1024;
  void fields(auto& io) {
    io(host, process);
    io.upTo(forbidsTcp, true, "a transport");
    io.upTo(eagerBytes, kMaxEagerBytes, "the eager limit");
    io.upTo(extraLanes, kMaxLanes - 1, "the number of extra lanes");
    io.upTo(lanesWereSet, true, "a choice of lanes");
    io.resize(endpoints, 1, kMaxEndpoints, "the number of endpoints");
    for (EndpointInfo& endpoint : endpoints) {
      io(endpoint.name, endpoint.subnet.address, endpoint.port, endpoint.lid);
      io.upTo(endpoint.link, Link::kRoce, "a link layer");
      io.upTo(endpoint.subnet.prefix, 128, "a prefix length");
      io.upTo(endpoint.preference, Preference::kLast, "a preference");
      io.upTo(endpoint.far, true, "a distance");
      io.upTo(endpoint.down, true, "a link state");
      io.upTo(endpoint.mtu, IBV_MTU_4096, "an MTU", endpoint.isRdma() ? IBV_MTU_256 : 0);
    }
    io(tunerDigest, pid, rank, connection);
  }

  bool hasRdma() const { return endpoints.front().isRdma(); }

  std::string host;
  uint64_t process = 0;
  bool forbidsTcp = false;
  uint32_t eagerBytes = 0;
  uint32_t extraLanes = 0;    // beyond the first: those that the connector would like, or that the acceptor can spare
  bool lanesWereSet = false;  // by the connector's user
  std::vector<EndpointInfo> endpoints;
  std::string tunerDigest;
  // These are for the counters and the trace.
  int32_t pid = 0;
  int32_t rank = telemetry::kNoRank;
  uint64_t connection = 0;  // the connector's names it at both ends
};

// On the wire, the `local` of a Pair is the connector's endpoint.
struct LaneRequest {
  struct OnRoute {
    Pair pair;
    uint32_t firstLane = 0;
    Generation generation = 0;
    verbs::RemoteAddress ring;                     // for CTS messages, with lane 0
    std::vector<verbs::QueuePairInfo> queuePairs;  // one for each lane; none for TCP
  };

  static constexpr auto kType = MessageType::kLaneRequest;
  void fields(auto& io) {
    io.upTo(vital, true, "a need");
    io.upTo(serviceLevel, 15, "a service level");
    io(trafficClass);
    io.upTo(flowLabel, verbs::kMaxFlowLabel, "a flow label");
    io.resize(routes, 1, kMaxMainRoutes, "the number of routes");
    for (OnRoute& route : routes) {
      io(route.pair, route.generation, route.ring);
      io.upTo(route.firstLane, kControlLane, "a lane");
      io.list(route.queuePairs, kMaxLanesPerRoute - route.firstLane, "the number of lanes");
    }
  }

  bool vital = false;
  uint8_t serviceLevel = 0;
  uint8_t trafficClass = 0;
  uint32_t flowLabel = 0;
  std::vector<OnRoute> routes;
};

struct LaneReply {
  struct ForRoute {
    std::vector<verbs::QueuePairInfo> queuePairs;  // none if it failed
    verbs::RemoteAddress scratch;                  // for the probe
    Refusal failure;
  };

  static constexpr auto kType = MessageType::kLaneReply;
  void fields(auto& io) {
    io.resize(routes, 1, kMaxMainRoutes, "the number of routes");
    for (ForRoute& route : routes) {
      io.list(route.queuePairs, kMaxLanesPerRoute, "the number of lanes");
      io(route.scratch);
      route.failure.fields(io);
    }
  }

  std::vector<ForRoute> routes;
};

// The connection's routes, in order. IP routes that follow RDMA routes are fallbacks.
struct Commit {
  struct Entry {
    Pair pair;
    uint32_t lanes = 0;  // a bit for each that it starts with
  };

  static constexpr auto kType = MessageType::kCommit;
  void fields(auto& io) {
    io.resize(routes, 1, kMaxRoutes, "the number of routes");
    for (Entry& route : routes) {
      io(route.pair);
      io.upTo(route.lanes, bit(kControlLane + 1) - 1, "a set of lanes");
    }
    io.upTo(controlRoute, routes.size() - 1, "a route");
  }

  std::vector<Entry> routes;
  // Of a TCP connection: the one whose control lane the first stream becomes, unless a route starts with its own.
  uint32_t controlRoute = 0;
};

struct Probe {
  static constexpr auto kType = MessageType::kProbe;
  void fields(auto& io) { io.list(controlMessages, kMaxRoutes, "the number of control messages"); }

  std::vector<uint32_t> controlMessages;
};

struct Ready {
  static constexpr auto kType = MessageType::kReady;
  void fields(auto& /*io*/) {}
};

struct FieldWriter {
  void operator()(const std::string& words) { bytes.putText(words); }
  void operator()(const codec::PlainBytes auto& value) { bytes.put(value); }
  void operator()(const auto& first, const auto& second, const auto&... rest) {
    (*this)(first);
    (*this)(second, rest...);
  }
  void upTo(auto value, auto /*most*/, const char* /*what*/, uint32_t /*least*/ = 0) {
    bytes.put(static_cast<uint32_t>(value));
  }
  void resize(const auto& items, uint32_t /*least*/, uint32_t most, const char* what) {
    upTo(items.size(), most, what);
  }
  void list(const auto& items, uint32_t /*most*/, const char* /*what*/) { bytes.putList(items); }

  codec::Writer bytes;
};

// Throws on a field that is missing or out of its bounds.
struct FieldReader {
  void operator()(std::string& words) { words = bytes.getText(); }
  template <codec::PlainBytes T>
  void operator()(T& value) {
    value = bytes.get<T>();
  }
  void operator()(auto& first, auto& second, auto&... rest) {
    (*this)(first);
    (*this)(second, rest...);
  }
  template <typename T>
  void upTo(T& value, auto most, const char* what, uint32_t least = 0) {
    value = static_cast<T>(bytes.getBetween(least, static_cast<size_t>(most), what));
  }
  void resize(auto& items, uint32_t least, uint32_t most, const char* what) {
    items.resize(bytes.getBetween(least, most, what));
  }
  template <typename T>
  void list(std::vector<T>& items, uint32_t most, const char* what) {
    items = bytes.getList<T>(0, most, what);
  }

  codec::Reader bytes;
};

template <typename Message>
std::vector<std::byte> encodeMessage(Message message) {
  FieldWriter writer;
  message.fields(writer);
  return writer.bytes.bytes();
}

template <typename Message>
Message decodeMessage(std::vector<std::byte> bytes) {
  FieldReader reader{codec::Reader(std::move(bytes))};
  Message message;
  message.fields(reader);
  return message;
}

}  // namespace braid
