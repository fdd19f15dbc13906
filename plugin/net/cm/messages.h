// What connection managers say to each other. The connector will send data, and the acceptor will receive it.
//
//   every stream    Hello ->  <- HelloReply
//   first stream    HostInfo ->  <- HostInfo
//                   Commit ->  <- Ready
//                   Confirm ->, when NCCL takes the connection
//   queue pairs     LaneRequest ->  <- LaneReply, and the connector probes them
//                   Ready ->  <- Ready
//   a TCP lane      LaneRequest ->  <- Ready, on the stream that becomes the lane
//   a probe         Probe ->  <- ProbeReply, from either end
//
// Each has a stream of its own, and lanes open at any time after the Commit. So whatever a broken stream has lost is
// simply said again on another.
//
// Either side may send a Refusal instead of its next message.
#pragma once

#include "common/codec.h"
#include "net/cm/pairing.h"
#include "net/telemetry/identity.h"
#include "net/transport/events.h"
#include "net/transport/verbs/lane.h"

namespace braid {

using Secret = std::array<std::byte, 16>;

// All ranks of a group get one handle from each. They make a secret of their own from it, with their rank at its end.
Secret secretOfRank(Secret group, uint32_t rank);
bool isOfGroup(const Secret& secret, const Secret& group);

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

enum class MessageType : uint32_t {
  kRefusal = 1,
  kHostInfo,
  kLaneRequest,
  kLaneReply,
  kCommit,
  kReady,
  kProbe,
  kProbeReply,
  kConfirm
};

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
    io.upTo(failover, true, "a choice of failover");
    io.upTo(eagerBytes, kMaxEagerBytes, "the eager limit");
    io.resize(endpoints, 1, kMaxEndpoints, "the number of endpoints");
    for (EndpointInfo& endpoint : endpoints) {
      io(endpoint.name, endpoint.subnet.address, endpoint.port, endpoint.devicePort);
      io.upTo(endpoint.link, Link::kRoce, "a link layer");
      io.upTo(endpoint.subnet.prefix, 128, "a prefix length");
      io.upTo(endpoint.preference, Preference::kLast, "a preference");
      for (bool* flag : {&endpoint.far, &endpoint.lesser, &endpoint.down, &endpoint.neverUp, &endpoint.bootstrap})
        io.upTo(*flag, true, "a trait of an endpoint");
      io.upTo(endpoint.mtu, IBV_MTU_4096, "an MTU");
    }
    io(tunerDigest, pid, rank, connection);
  }

  std::string host;
  uint64_t process = 0;
  bool forbidsTcp = false;
  bool failover = true;
  uint32_t eagerBytes = 0;
  std::vector<EndpointInfo> endpoints;
  std::string tunerDigest;
  // These two are for the counters and the trace.
  int32_t pid = 0;
  int32_t rank = telemetry::kNoRank;
  uint64_t connection = 0;  // the connector's names it at both ends
};

// The connection's routes, in order. The `local` of a Pair is the connector's endpoint. IP routes that follow RDMA
// routes are fallbacks.
struct Commit {
  static constexpr auto kType = MessageType::kCommit;
  void fields(auto& io) {
    io.resize(routes, 1, kMaxRoutes, "the number of routes");
    for (Pair& pair : routes) io(pair);
  }

  std::vector<Pair> routes;
};

// Whether NCCL has taken the connection at the connector.
struct alignas(8) Confirm {
  enum State : uint16_t { kNotYet, kWithFirstStream, kWithoutFirstStream };

  static constexpr auto kType = MessageType::kConfirm;
  void fields(auto& io) {
    io.upTo(controlRoute, kMaxRoutes - 1, "a route");
    io.upTo(state, kWithoutFirstStream, "a state");
    io(generation);
  }
  // What the first stream of a TCP connection becomes.
  LaneId controlLane() const { return {controlRoute, kControlLane, generation}; }

  uint16_t controlRoute = 0;
  State state = kNotYet;
  Generation generation = 0;
};

// A TCP lane has no queue pairs, and nor has a reply that reports a failure.
void lanesFields(auto& io, verbs::LanesInfo& lanes, uint32_t most) {
  io(lanes.port.gid, lanes.port.lid, lanes.scratch, lanes.ring);
  io.upTo(lanes.port.mtu, IBV_MTU_4096, "an MTU", IBV_MTU_256);
  io.list(lanes.queuePairs, most, "the number of lanes");
}

struct LaneRequest {
  static constexpr auto kType = MessageType::kLaneRequest;
  void fields(auto& io) {
    io.upTo(first.route, kMaxRoutes - 1, "a route");
    io.upTo(first.lane, kControlLane, "a lane");
    io(first.generation, trafficClass);
    io.upTo(vital, true, "a need");
    io.upTo(asked, true, "a choice of lanes");
    io.upTo(serviceLevel, 15, "a service level");
    io.upTo(flowLabel, verbs::kMaxFlowLabel, "a flow label");
    lanesFields(io, lanes, kMaxLanesPerRoute - first.lane);
    io(serial);
  }
  verbs::Path pathFrom(const verbs::LanesInfo& local, const verbs::LanesInfo& remote) const {
    return {local.port, remote.port, serviceLevel, trafficClass, flowLabel};
  }

  LaneId first;
  uint32_t serial = 0;  // rises with each request of the connection
  bool vital = false;   // the first must be had, whatever the budget says
  bool asked = false;   // their number was set by the connector's user
  uint8_t serviceLevel = 0;
  uint8_t trafficClass = 0;
  uint32_t flowLabel = 0;
  verbs::LanesInfo lanes;
};

struct LaneReply {
  static constexpr auto kType = MessageType::kLaneReply;
  void fields(auto& io) {
    lanesFields(io, lanes, kMaxLanesPerRoute);
    failure.fields(io);
  }

  verbs::LanesInfo lanes;
  Refusal failure;
};

struct Probe {
  static constexpr auto kType = MessageType::kProbe;
  void fields(auto& io) {
    io.list(controlMessages, kMaxRoutes, "the number of control messages");
    io(outageMs);
  }

  std::vector<uint32_t> controlMessages;
  uint32_t outageMs = 0;  // for how long this end has waited for a route that may touch GPU memory
};

struct ProbeReply {
  static constexpr auto kType = MessageType::kProbeReply;
  void fields(auto& io) {
    confirm.fields(io);
    io(outageMs);
  }

  Confirm confirm;
  uint32_t outageMs = 0;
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
