#include "model_network.h"

#include <numeric>
#include <stdexcept>

namespace braid::test {
namespace {

constexpr size_t kPacketBytes = 8 << 10;
constexpr size_t kControlBytes = 64;
constexpr double kNominalRate = 12.5e9;

}  // namespace

// What is waiting to be polled at the two ends of a connection.
struct ModelNetwork::Link {
  int from = 0;
  int to = 0;
  std::vector<size_t> rails;  // for each route
  std::vector<Cts> cts;
  Completions atSender;
  Completions atReceiver;
};

struct ModelNetwork::Flow {
  Link link;
  std::unique_ptr<SendComm> sender;
  std::unique_ptr<RecvComm> receiver;
  std::deque<Request*> sends;
  std::deque<Request*> receives;
  size_t toSend = 0;
  size_t toReceive = 0;
};

class ModelNetwork::ModelTransport final : public IdleTransport {
 public:
  ModelTransport(ModelNetwork& network, Link& link, uint32_t route, const PostedBuffers* posted)
      : IdleTransport(route, {.sliceCost = std::chrono::microseconds(1), .batch = network.spec_.batch}),
        network_(network),
        link_(link),
        rail_(link.rails[route]),
        posted_(posted) {}

  void post(uint32_t lane, std::span<const Slice> slices) override {
    ++network_.postLists;
    const Completion delivered{.route = route_, .lane = uint8_t(lane), .count = uint32_t(slices.size())};
    for (const Slice& slice : slices) {
      const Completion arrival{.kind = Completion::kArrived,
                               .route = route_,
                               .last = slice.isLast(),
                               .backlogged = slice.backlogged,
                               .count = slice.length,
                               .buffer = uint32_t(slice.message->buffer % kMaxMessages),
                               .offset = slice.offset};
      network_.transmit(link_.from, link_.to, rail_, slice.length, [=, this, last = &slice == &slices.back()] {
        link_.atReceiver.push_back(arrival);
        if (!last) return;
        network_.transmit(link_.to, link_.from, rail_, kControlBytes,
                          [=, this] { link_.atSender.push_back(delivered); });
      });
    }
  }

  void poll(Completions& completions) override {
    for (const Completion& one : std::exchange(posted_ != nullptr ? link_.atReceiver : link_.atSender, {}))
      completions.push_back(one);
  }

  Sequence sendCts(Sequence first, bool /*urgent*/) override {
    std::vector<Cts> sent;
    while (first != posted_->next) sent.push_back(posted_->ctsFor(first++));
    if (sent.empty()) return first;
    ++network_.ctsWrites;
    network_.transmit(link_.to, link_.from, rail_, kControlBytes,
                      [this, sent] { link_.cts.insert(link_.cts.end(), sent.begin(), sent.end()); });
    return first;
  }

  Sequence receiveCts(Sequence next, Sequence /*limit*/, CtsTable& table) override {
    for (const Cts& cts : std::exchange(link_.cts, {})) table[next++ % kMaxMessages] = cts;
    return next;
  }

 private:
  ModelNetwork& network_;
  Link& link_;
  const size_t rail_;
  const PostedBuffers* const posted_;
};

ModelNetwork::ModelNetwork(ModelSpec spec) : spec_(std::move(spec)) {
  for (int channel = 0; channel < spec_.channels; ++channel) {
    for (int distance = 1; distance < spec_.hosts; ++distance) {
      for (int from = 0; from < spec_.hosts; ++from) connect(from, (from + distance) % spec_.hosts, channel);
    }
  }
}

ModelNetwork::~ModelNetwork() = default;

SharedRoute* ModelNetwork::routeOf(int from, int to, size_t rail) {
  SharedRoute*& route = routes_[{from, to, rail}];
  RailLoad& load = loads_.try_emplace({from, rail}, LinkModel::lossless(0)).first->second;
  if (route == nullptr) route = process_.addRoute(load, kNominalRate);
  return route;
}

void ModelNetwork::tryAlone() {
  for (auto& [key, load] : loads_) load.soleRail = &loads_.at({key.first, spec_.soleRail.value_or(0)});
}

void ModelNetwork::connect(int from, int to, int channel) {
  Flow& flow = *flows_.emplace_back(std::make_unique<Flow>());
  flow.link = {.from = from, .to = to};
  const size_t rails = spec_.megabits.size();
  for (size_t route = 0; route < rails; ++route) flow.link.rails.push_back((channel + route) % rails);
  const auto endAt = [&](int here, int there) {
    std::vector<RouteConfig> routes;
    for (const size_t rail : flow.link.rails) {
      routes.push_back({.shared = routeOf(here, there, rail),
                        .role = routes.empty() ? RouteRole::kPrimary : RouteRole::kSecondary,
                        .cost = routes.empty() ? 1 : Params::kSecondaryCost});
    }
    auto connection = process_.connect(routes);
    connection->makeTransport = [&](uint32_t route, const PostedBuffers* posted) {
      return std::make_unique<ModelTransport>(*this, flow.link, route, posted);
    };
    for (uint32_t lane = 0; lane < 2 * rails; ++lane) connection->addLane(lane / 2, lane % 2);
    return connection;
  };
  flow.sender = process_.start<SendComm>(endAt(from, to));
  flow.receiver = process_.start<RecvComm>(endAt(to, from));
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
    if (requests.empty() || !requests.front()->comm->test(*requests.front(), nullptr)) return false;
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
