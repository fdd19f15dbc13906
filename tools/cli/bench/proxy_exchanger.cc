#include "cli/bench/proxy_exchanger.h"

#include <algorithm>
#include <set>

#include "cli/shared/text.h"

namespace braid::bench {
namespace {

// Bits of ncclNetAttr's `op`.
constexpr uint32_t kSendOp = 1 << 6;
constexpr uint32_t kReceiveOp = 1 << 7;
constexpr uint32_t kAllToAllOp = 1 << 8;
constexpr uint32_t kUndefined = ~uint32_t{0};
constexpr int kPeersPerChannel = 8;

std::string listRanks(const char* lead, const std::set<int>& ranks) {
  return ranks.empty() ? "" : text("{} rank {}", lead, joined(ranks, ", "));
}

}  // namespace

void require(ncclResult_t result, std::string_view call) {
  if (result == ncclSuccess) return;
  throw std::runtime_error(
      text("{} returned {}; NCCL_DEBUG=INFO shows all that the plugin logs", call, driver::resultName(result)));
}

ProxyExchanger::ProxyExchanger(driver::NetClient& plugin, CoordinatorClient& coordinator, int rank, int ranks,
                               int reach, int channels, std::vector<PluginDevice> devices)
    : plugin_(plugin),
      coordinator_(coordinator),
      rank_(rank),
      ranks_(ranks),
      channels_(channels),
      devices_(std::move(devices)) {
  for (int peer = 0; peer < reach; ++peer) {
    if (peer == rank) continue;
    for (int channel = 0; channel < channels; ++channel) {
      for (const bool sends : {false, true}) connections_.push_back({peer, channel, sends});
    }
  }
}

size_t ProxyExchanger::indexOf(int peer, int channel, bool sends) const {
  return ((peer < rank_ ? peer : peer - 1) * channels_ + channel) * 2 + (sends ? 1 : 0);
}

const PluginDevice& ProxyExchanger::deviceOf(const PeerComm& connection) const {
  return devices_[connection.channel % devices_.size()];
}

void ProxyExchanger::check(ncclResult_t result, const char* call, const PeerComm& connection) const {
  if (result == ncclSuccess) return;
  require(result, text("{} ({} rank {}, channel {}, device {})", call, connection.sends ? "to" : "from",
                       connection.peer, connection.channel, deviceOf(connection).name));
}

void ProxyExchanger::swapHandles() {
  const auto start = Clock::now();
  Handles own(ranks_);
  for (PeerComm& connection : connections_) {
    if (connection.sends) continue;
    check(plugin_.listen(deviceOf(connection).index, connection.handle.data(), &connection.listener), "listen",
          connection);
    own[connection.peer].append(connection.handle.data(), connection.handle.size());
    coordinator_.heartbeat(true, [] { return "listening"; });
  }
  connectTime_ += Clock::now() - start;
  const auto theirs = decode<Handles>(coordinator_.step(encode(own)));
  for (PeerComm& connection : connections_) {
    if (!connection.sends) continue;
    const size_t size = connection.handle.size();
    theirs.at(connection.peer).copy(connection.handle.data(), size, connection.channel * size);
  }
}

bool ProxyExchanger::tryToConnect(PeerComm& connection) {
  const ncclNetCommAttr_v12_t bounds{std::min(ranks_, kPeersPerChannel * channels_), 1, channels_, 1};
  plugin_.setNetAttr({bounds, bounds, kSendOp | kReceiveOp | kAllToAllOp, kUndefined, kUndefined});
  if (connection.sends) {
    check(plugin_.connect(deviceOf(connection).index, connection.handle.data(), &connection.comm), "connect",
          connection);
  } else {
    check(plugin_.accept(connection.listener, &connection.comm), "accept", connection);
  }
  if (connection.comm == nullptr) return false;

  if (!connection.sends) check(plugin_.closeListen(connection.listener), "closeListen", connection);
  const std::span<std::byte> buffer = connection.sends ? sendBuffer_ : receiveBuffer_;
  check(plugin_.regMr(connection.comm, buffer.data(), buffer.size(), NCCL_PTR_HOST, &connection.registration), "regMr",
        connection);
  return true;
}

void ProxyExchanger::connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer) {
  sendBuffer_ = sendBuffer;
  receiveBuffer_ = receiveBuffer;
  coordinator_.announce("listening");
  swapHandles();

  const auto start = Clock::now();
  coordinator_.announce("connecting");
  const auto describe = [&] {
    std::set<int> peers;
    for (const PeerComm& connection : connections_) {
      if (connection.comm == nullptr) peers.insert(connection.peer);
    }
    return "connecting" + listRanks(" with", peers);
  };
  for (size_t left = connections_.size(); left > 0;) {
    const size_t before = left;
    for (PeerComm& connection : connections_) {
      if (connection.comm != nullptr) continue;
      const bool connected = tryToConnect(connection);
      if (connected) --left;
      coordinator_.heartbeat(connected, describe);
    }
    if (left == before) coordinator_.idle();
  }
  connectTime_ += Clock::now() - start;
}

void ProxyExchanger::hintTraffic(const ExchangePlan& plan) {
  const int peers = std::min(ranks_, channels_ / plan.channelsPerPeer * kPeersPerChannel);
  const ncclNetCommAttr_v12_t traffic{peers, peers, plan.channelsPerPeer, plan.channelsPerPeer};
  plugin_.setNetAttr({traffic, traffic, kAllToAllOp, kUndefined, kUndefined});
}

size_t ProxyExchanger::messageBytes(const PeerStream& stream, size_t message) const {
  return std::min(chunkBytes_, stream.bytes - message * chunkBytes_);
}

bool ProxyExchanger::post(PeerComm& connection, const PeerStream& stream, size_t window) {
  if (connection.posted == stream.messages || connection.posted - connection.done == window) return false;
  void* data = (connection.sends ? sendBuffer_ : receiveBuffer_).data() + layout_.offsetOf(stream.peer) +
               stream.offset + connection.posted * chunkBytes_;
  size_t size = messageBytes(stream, connection.posted);
  int tag = connection.sends ? rank_ : stream.peer;
  void* request = nullptr;
  if (connection.sends) {
    check(plugin_.isend(connection.comm, data, size, tag, connection.registration, &request), "isend", connection);
  } else {
    check(plugin_.irecv(connection.comm, 1, &data, &size, &tag, &connection.registration, &request), "irecv",
          connection);
  }
  if (request == nullptr) return false;
  if (!connection.sends && connection.posted == 0) connection.began = Clock::now();
  connection.requests[connection.posted++ % connection.requests.size()] = request;
  if (connection.sends) ++messagesSent_;
  return true;
}

bool ProxyExchanger::testOldest(PeerComm& connection, const PeerStream& stream) {
  if (connection.done == connection.posted) return false;
  int done = 0;
  std::array<int, 8> sizes{};  // NCCL always has room for a full group
  check(plugin_.test(connection.requests[connection.done % connection.requests.size()], &done, sizes.data()), "test",
        connection);
  if (done == 0) return false;
  const size_t expected = messageBytes(stream, connection.done++);
  if (!connection.sends && static_cast<size_t>(sizes[0]) != expected) {
    throw std::runtime_error(
        text("the plugin reported {} bytes for a message of {} from rank {}", sizes[0], expected, connection.peer));
  }
  connection.bytesMoved += expected;
  if (connection.sends) return true;
  if (connection.done == stream.messages) connection.waited += Clock::now() - connection.began;
  (*onArrival_)({stream.peer, stream.offset + (connection.done - 1) * chunkBytes_, expected});
  return true;
}

// One visit of NCCL's proxy to a batch. A sender tests a connection only if it could not post on it; a receiver tests
// only if it could post on none.
bool ProxyExchanger::advance(Cursor& cursor) {
  const StreamBatch& batch = (*cursor.queue)[cursor.batch];
  const auto connectionOf = [&](const PeerStream& stream) -> PeerComm& {
    return connections_[indexOf(stream.peer, cursor.channel, cursor.sends)];
  };
  bool progressed = false;
  for (const PeerStream& stream : batch.streams) {
    PeerComm& connection = connectionOf(stream);
    progressed |= post(connection, stream, batch.window) || (cursor.sends && testOldest(connection, stream));
  }
  if (!cursor.sends && !progressed) {
    for (const PeerStream& stream : batch.streams) progressed |= testOldest(connectionOf(stream), stream);
  }

  const auto complete = [&](const PeerStream& stream) { return connectionOf(stream).done == stream.messages; };
  if (progressed && std::all_of(batch.streams.begin(), batch.streams.end(), complete)) {
    for (const PeerStream& stream : batch.streams) connectionOf(stream).posted = connectionOf(stream).done = 0;
    ++cursor.batch;
  }
  return progressed;
}

void ProxyExchanger::exchange(const ExchangePlan& plan, const BufferLayout& layout, const OnArrival& onArrival) {
  chunkBytes_ = plan.chunkBytes;
  layout_ = layout;
  onArrival_ = &onArrival;
  for (int channel = 0; channel < channels_; ++channel) {
    cursors_.push_back({&plan.receives[channel], channel, false});
    cursors_.push_back({&plan.sends[channel], channel, true});
  }
  const auto dropFinished = [&] { std::erase_if(cursors_, [](const Cursor& cursor) { return cursor.finished(); }); };
  dropFinished();
  while (!cursors_.empty()) {
    bool progressed = false;
    for (Cursor& cursor : cursors_) progressed |= advance(cursor);
    if (progressed) {
      dropFinished();
    } else {
      coordinator_.idle();
    }
    coordinator_.heartbeat(progressed, [&] { return describeWaits(); });
  }
}

std::vector<int64_t> ProxyExchanger::takeWaits() {
  std::vector<int64_t> waits(ranks_);
  for (PeerComm& connection : connections_) {
    waits[connection.peer] = std::max(waits[connection.peer], std::exchange(connection.waited, {}).count());
  }
  return waits;
}

std::string ProxyExchanger::describeWaits() const {
  std::set<int> to;
  std::set<int> from;
  for (const Cursor& cursor : cursors_) {
    for (const PeerStream& stream : (*cursor.queue)[cursor.batch].streams) {
      if (connections_[indexOf(stream.peer, cursor.channel, cursor.sends)].done == stream.messages) continue;
      (cursor.sends ? to : from).insert(stream.peer);
    }
  }
  return text("running size {}{}{}", layout_.peerBytes * ranks_, listRanks(", sending to", to),
              listRanks(", receiving from", from));
}

void ProxyExchanger::close() {
  coordinator_.announce("closing its connections");
  for (const PeerComm& connection : connections_) {
    check(plugin_.deregMr(connection.comm, connection.registration), "deregMr", connection);
    if (connection.sends) {
      check(plugin_.closeSend(connection.comm), "closeSend", connection);
    } else {
      check(plugin_.closeRecv(connection.comm), "closeRecv", connection);
    }
    coordinator_.heartbeat(true, [] { return "closing its connections"; });
  }
}

std::vector<RailTraffic> ProxyExchanger::bytesByDevice() const {
  std::vector<RailTraffic> totals;
  totals.reserve(devices_.size());
  for (const PluginDevice& device : devices_) totals.push_back({device.name, 0, 0});
  for (const PeerComm& connection : connections_) {
    RailTraffic& total = totals[&deviceOf(connection) - devices_.data()];
    (connection.sends ? total.sent : total.received) += connection.bytesMoved;
  }
  return totals;
}

}  // namespace braid::bench
