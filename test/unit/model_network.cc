#include "model_network.h"

#include <numeric>
#include <stdexcept>

namespace braid::test {
namespace {

constexpr size_t kPacketBytes = 8 << 10;
constexpr size_t kControlBytes = 64;
constexpr double kNominalRate = 12.5e9;

template <typename Interface>
class Unregistered : public Interface {
 public:
  std::unique_ptr<Memory> registerMemory(const MemoryRange& /*range*/) override { return std::make_unique<Memory>(); }
  bool tell(uint32_t /*route*/, Note /*note*/) override { throw std::logic_error("the model has no faults"); }
  Pulses examine(uint32_t /*route*/) override { return {}; }
  void ping(uint32_t /*route*/) override {}
  Hangup hangup() override { return Hangup::kNone; }
  void adopt(Lanes::Adopter& /*adopter*/, typename Interface::Observer& /*observer*/) override {}
  void fence(uint32_t /*route*/, typename Interface::Observer& /*observer*/) override {
    throw std::logic_error("the model has no faults");
  }
  void halt() override {}
};

}  // namespace

// What is waiting to be polled at the two ends of a connection.
struct ModelNetwork::Link {
  int from = 0;
  int to = 0;
  std::vector<size_t> rails;  // for each route
  std::vector<Advert> adverts;
  std::vector<std::array<uint32_t, 3>> deliveries;
  std::vector<std::pair<uint32_t, Arrival>> arrivals;
};

struct ModelNetwork::Flow {
  Link link;
  std::unique_ptr<Sender> sender;
  std::unique_ptr<Receiver> receiver;
  std::deque<Request*> sends;
  std::deque<Request*> receives;
  size_t toSend = 0;
  size_t toReceive = 0;
};

class ModelNetwork::Sending final : public Unregistered<SendLanes> {
 public:
  Sending(ModelNetwork& network, Link& link) : network_(network), link_(link) {}

  void confirm() override {}
  bool ask(uint32_t /*route*/, Credit /*credit*/) override { throw std::logic_error("the model has no gates"); }

  void post(uint32_t route, uint32_t lane, std::span<const Slice> chain) override {
    ++network_.chains;
    const size_t rail = link_.rails[route];
    const auto count = static_cast<uint32_t>(chain.size());
    for (const Slice& slice : chain) {
      network_.transmit(link_.from, link_.to, rail, slice.length, [=, this, last = &slice == &chain.back()] {
        link_.arrivals.emplace_back(
            route, Arrival{slice.buffer % kMaxMessages, slice.offset, slice.length, slice.last, slice.queued});
        if (!last) return;
        network_.transmit(link_.to, link_.from, rail, kControlBytes, [=, this] {
          link_.deliveries.push_back({route, lane, count});
        });
      });
    }
  }

  void pollAdverts(Sequence next, Observer& observer) override {
    for (const Advert& advert : std::exchange(link_.adverts, {})) observer.onAdvert(next++, advert);
  }

  void pollDeliveries(Observer& observer) override {
    for (const auto& done : std::exchange(link_.deliveries, {})) observer.onDelivered(done[0], done[1], done[2]);
  }

 private:
  ModelNetwork& network_;
  Link& link_;
};

class ModelNetwork::Receiving final : public Unregistered<ReceiveLanes> {
 public:
  Receiving(ModelNetwork& network, Link& link) : network_(network), link_(link) {}

  void open(Sequence /*buffer*/, const Advert& advert) override { prepared_.push_back(advert); }

  bool publish(uint32_t /*eagerPlaced*/) override {
    ++network_.advertWrites;
    network_.transmit(link_.to, link_.from, link_.rails.front(), kControlBytes,
                      [this, sent = std::exchange(prepared_, {})] {
                        link_.adverts.insert(link_.adverts.end(), sent.begin(), sent.end());
                      });
    return true;
  }

  Credit grant(uint32_t /*route*/, Credit /*credit*/) override { throw std::logic_error("the model has no gates"); }

  void poll(Observer& observer) override {
    for (const auto& arrival : std::exchange(link_.arrivals, {})) observer.onArrival(arrival.first, 0, arrival.second);
  }

 private:
  ModelNetwork& network_;
  Link& link_;
  std::vector<Advert> prepared_;
};

ModelNetwork::ModelNetwork(ModelSpec spec) : spec_(std::move(spec)), bytes_(spec_.megabits.size()) {
  for (int channel = 0; channel < spec_.channels; ++channel) {
    for (int distance = 1; distance < spec_.hosts; ++distance) {
      for (int from = 0; from < spec_.hosts; ++from) connect(from, (from + distance) % spec_.hosts, channel);
    }
  }
}

ModelNetwork::~ModelNetwork() = default;

Meter* ModelNetwork::meterOf(int from, int to, size_t rail) {
  return &meters_.try_emplace({from, to, rail}, kNominalRate, rail == spec_.soloist ? soloLoad_ : load_).first->second;
}

void ModelNetwork::connect(int from, int to, int channel) {
  Flow& flow = *flows_.emplace_back(std::make_unique<Flow>());
  flow.link = {.from = from, .to = to};
  std::vector<RouteUse> routes;
  for (size_t route = 0; route < bytes_.size(); ++route) {
    const size_t rail = (channel + route) % bytes_.size();
    flow.link.rails.push_back(rail);
    routes.push_back({.bytes = &bytes_[rail],
                      .meter = meterOf(from, to, rail),
                      .health = &engine_.health,
                      .lanes = 2,
                      .duty = route == 0 ? Duty::kHome : Duty::kAlways,
                      .handicap = route == 0 ? 1 : kBorrowedHandicap});
  }
  const LaneTraits traits{.sliceCost = std::chrono::microseconds(1), .batch = spec_.batch};
  flow.sender = std::make_unique<Sender>(
      engine_.establish<SendLanes>({std::make_unique<Sending>(*this, flow.link), traits}, routes),
      engine_.surroundings);
  for (size_t route = 0; route < routes.size(); ++route) {
    routes[route].meter = meterOf(to, from, flow.link.rails[route]);
  }
  flow.receiver = std::make_unique<Receiver>(
      engine_.establish<ReceiveLanes>({std::make_unique<Receiving>(*this, flow.link), traits}, routes),
      engine_.surroundings);
}

void ModelNetwork::transmit(int from, int to, size_t rail, size_t bytes, const std::function<void()>& arrived) {
  const auto cross = [this, rail](int host, bool out, size_t size) {
    Time& busy = busyUntil_[{host, rail, out}];
    return busy = std::max(busy, now_) + fromSeconds(static_cast<double>(size) * 8e-6 / spec_.megabits[rail]);
  };
  do {
    const size_t size = std::min(bytes, kPacketBytes);
    bytes -= size;
    events_.emplace(cross(from, true, size) + spec_.delay, [=, this, then = bytes == 0 ? arrived : nullptr] {
      const Time end = cross(to, false, size);
      if (then) events_.emplace(end, then);
    });
  } while (bytes != 0);
}

// True if anything happened.
bool ModelNetwork::drive(Flow& flow) {
  static const Memory kMemory;
  static std::array<std::byte, 16 << 20> untouched;
  const auto start = [&](std::deque<Request*>& requests, size_t& left, auto post) {
    Request* request =
        left != 0 && requests.size() < spec_.window ? post(std::min<size_t>(left, spec_.chunk)) : nullptr;
    if (request == nullptr) return false;
    requests.push_back(request);
    left -= std::min<size_t>(left, spec_.chunk);
    return true;
  };
  const auto finish = [](std::deque<Request*>& requests) {
    if (requests.empty() || !requests.front()->connection->test(*requests.front(), nullptr)) return false;
    requests.pop_front();
    return true;
  };
  const bool received = start(flow.receives, flow.toReceive, [&](size_t size) {
    const ReceiveBuffer buffer{untouched.data(), size, 0, &kMemory};
    return flow.receiver->receive({&buffer, 1});
  });
  const bool sent = start(flow.sends, flow.toSend, [&](size_t size) {
    return flow.sender->send({untouched.data(), size}, 0, &kMemory);
  });
  messages += sent ? 1 : 0;
  return received || sent || finish(flow.receives) || finish(flow.sends);
}

double ModelNetwork::allToAll(size_t bytesPerPeer, int iterations) {
  const Time start = now_;
  std::vector<int> begun(spec_.hosts);
  while (true) {
    bool progress = false;
    std::vector<bool> busy(spec_.hosts);
    for (const auto& flow : flows_) {
      progress |= drive(*flow);
      if (flow->toSend != 0 || !flow->sends.empty()) busy[flow->link.from] = true;
      if (flow->toReceive != 0 || !flow->receives.empty()) busy[flow->link.to] = true;
    }
    for (int host = 0; host < spec_.hosts; ++host) {
      if (busy[host] || begun[host] == iterations) continue;
      ++begun[host];
      progress = true;
      for (const auto& flow : flows_) {
        if (flow->link.from == host) flow->toSend = bytesPerPeer / spec_.channels;
        if (flow->link.to == host) flow->toReceive = bytesPerPeer / spec_.channels;
      }
    }
    if (progress) continue;
    if (std::find(busy.begin(), busy.end(), true) == busy.end()) break;
    if (events_.empty()) throw std::logic_error("the model has deadlocked");
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  const double capacity = std::accumulate(spec_.megabits.begin(), spec_.megabits.end(), 0.0) * 1e6 / 8;
  return static_cast<double>(bytesPerPeer) * (spec_.hosts - 1) * iterations / toSeconds(now_ - start) / capacity;
}

}  // namespace braid::test
