#include "net/rma/group.h"

#include <algorithm>
#include <set>
#include <thread>

namespace braid::rma {
namespace {

// As long as a connection drains.
constexpr Duration kPatience = std::chrono::seconds(1);
// For each direction. Four peers can have all their chunks in flight, which fills a host's TCP.
constexpr size_t kMostSlots = 4 * kChunksInFlight;

}  // namespace

Group::Group(Engine& engine, std::vector<int> devices, int trafficClass)
    : engine_(engine),
      client_(engine.addClient()),
      devices_(std::move(devices)),
      trafficClass_(trafficClass),
      reservation_(engine.reserve(devices_.at(0), handle_)) {}

const Error* Group::attempt(const auto& body) noexcept {
  const std::lock_guard lock(windowsMutex_);
  try {
    if (closed_) throw Error(Fault::kUsage, "the communicator was aborted; destroy it");
    body();
    return nullptr;
  } catch (const std::exception& caught) {
    return &lastError_.emplace(Error::from(caught));
  }
}

// Connecting.

const Error* Group::connect(std::span<const GroupHandle> handles, int rank, int& missing) noexcept {
  return attempt([&] {
    if (reservation_) listen(handles.size(), rank);
    missing = -1;
    for (int peer = 0; peer < ranks(); ++peer) {
      if (!peers_[peer].link)
        within(text("connecting with rank {}", peer), [&] { connectWith(peer, handles[peer], rank); });
      if (!peers_[peer].link) missing = peer;
    }
  });
}

void Group::listen(size_t ranks, int rank) {
  const std::shared_ptr<const Secret> secret = std::move(reservation_);
  buffers_.emplace(ranks * Link::kBufferBytes);
  peers_.resize(ranks);
  for (size_t peer = 0; peer < ranks; ++peer) {
    peers_[peer].device = devices_[(rank + peer) % devices_.size()];
    peers_[peer].listener = engine_.listen(client_, peers_[peer].device, secretOfRank(*secret, peer));
  }
}

void Group::connectWith(int index, const GroupHandle& handle, int rank) {
  Peer& peer = peers_[index];
  if (peer.out == nullptr) {
    Handle own = Handle::load(handle);
    own.secret = secretOfRank(own.secret, rank);
    GroupHandle stored;
    own.store(stored);
    peer.out = engine_.connect(client_, peer.device, stored, trafficClass_);
  }
  if (peer.in == nullptr && (peer.in = engine_.accept(peer.listener)) != nullptr) engine_.closeListener(peer.listener);
  if (peer.out == nullptr || peer.in == nullptr) return;
  const std::span buffers = buffers_->all().subspan(index * Link::kBufferBytes, Link::kBufferBytes);
  peer.link = std::make_unique<Link>(*peer.out, *peer.in, buffers, rank, index);
}

// Windows.

bool Group::allDevicesHave(bool Device::*way) const {
  return std::ranges::all_of(devices_, [&](int device) { return engine_.devices().at(device).*way; });
}

bool Group::usesGpuDirect(const Peer& peer, const WindowMemory& memory) const {
  return peer.link->takesWrites() && (memory.dmaBuf >= 0 || allDevicesHave(&Device::peerMemory));
}

// Null if the window needs none. Without signals it can also do without: the connections then stage it, more slowly.
GpuPath* Group::gpuPathFor(const WindowMemory& memory) {
  const bool hasSignals = memory.signals != WindowMemory::kNoSignals;
  const bool isDirect = std::ranges::all_of(peers_, [&](const Peer& peer) { return usesGpuDirect(peer, memory); });
  if (!memory.onGpu || memory.bytes == 0 || (isDirect && !hasSignals)) return nullptr;
  try {
    auto copier = engine_.staging().windowCopier(memory.data);
    if (gpu_ && gpu_->copier != copier)
      throw Error(Fault::kUsage, "this window is on another GPU than the first; give a rank one GPU");
    const size_t slots = std::min(peers_.size() * kChunksInFlight, kMostSlots);
    if (!gpu_) gpu_ = std::make_unique<GpuPath>(std::move(copier), slots, buffers_->all());
    copier_ = gpu_->copier.get();
    return gpu_.get();
  } catch (const Error&) {
    if (hasSignals) throw;
    return nullptr;
  }
}

const Error* Group::addWindow(WindowId id, const WindowMemory& offered) noexcept {
  return attempt([&] {
    WindowMemory memory = offered;
    if (!allDevicesHave(&Device::dmaBuf)) memory.dmaBuf = -1;
    GpuPath* const gpu = gpuPathFor(memory);
    std::vector<LocalWindow> prepared;
    prepared.reserve(peers_.size());
    try {
      for (const Peer& peer : peers_)
        prepared.push_back(peer.link->prepare(memory, gpu, gpu != nullptr && !usesGpuDirect(peer, memory)));
    } catch (...) {
      for (size_t peer = 0; peer < prepared.size(); ++peer) peers_[peer].link->discard(prepared[peer]);
      throw;
    }
    windows_[id] = memory;
    for (size_t peer = 0; peer < peers_.size(); ++peer) peers_[peer].link->add(id, prepared[peer]);
  });
}

// The last transfer may be over for the program a moment before its connection knows.
void Group::removeWindow(WindowId id) noexcept {
  attempt([&] {
    const auto removed = windows_.extract(id);
    if (!removed) return;
    awaitLinks([&](Link& link) { return link.uses(id); });
    for (const Peer& peer : peers_) peer.link->remove(id);
    if (gpu_) gpu_->copier->forget({removed.mapped().data, removed.mapped().bytes});
  });
}

// Traffic.

PeerStatus Group::progress(int peer) noexcept {
  const PeerStatus status = peers_[peer].link->progress();
  flushCopies();
  return status;
}

void Group::progressAll(const std::function<void(int peer, const PeerStatus&)>& onStatus) {
  for (int peer = 0; peer < ranks(); ++peer) onStatus(peer, peers_[peer].link->progress());
  flushCopies();
}

void Group::flushCopies() {
  if (gpu::WindowCopier* const copier = copier_.load(std::memory_order_acquire)) copier->flush();
}

// Ending.

// It serves all links, since any may hold slots that the busy ones need.
void Group::awaitLinks(const std::function<bool(Link&)>& isBusy) {
  const auto isLinkBusy = [&](const Peer& peer) { return isBusy(*peer.link); };
  for (Time movedAt = engine_.clock().now(); std::ranges::any_of(peers_, isLinkBusy); std::this_thread::yield()) {
    if (engine_.isStepped() || engine_.clock().now() > movedAt + kPatience) return;
    progressAll([&](int peer, const PeerStatus& status) {
      if (status.moved && isLinkBusy(peers_[peer])) movedAt = engine_.clock().now();
    });
  }
}

void Group::awaitSent() {
  std::map<const Link*, Ticket> posted;
  for (const Peer& peer : peers_) posted[peer.link.get()] = peer.link->status().posted;
  const auto isBehind = [&](Link& link) {
    return link.status().sent < posted[&link] && link.status().sendFailure == nullptr;
  };
  awaitLinks(isBehind);
  attempt([&] {
    for (const Peer& peer : peers_) {
      for (const auto& [id, window] : windows_) {
        if (!window.onGpu && isBehind(*peer.link)) peer.link->stopSendingFrom(id);
      }
    }
  });
}

// The last batch reports what has landed, so that comes first.
void Group::leave() {
  for (size_t batch = 0; batch < kBatches; ++batch) progressAll([](int /*peer*/, const PeerStatus& /*status*/) {});
  const auto isBusy = [](Link& link) { return !link.status().isIdle; };
  awaitLinks(isBusy);
  std::set<const Link*> leaving;
  for (const Peer& peer : peers_) {
    if (isBusy(*peer.link)) continue;
    peer.link->post({Operation::kLeave});
    leaving.insert(peer.link.get());
  }
  awaitLinks([&](Link& link) { return leaving.contains(&link) && isBusy(link); });
}

void Group::close() noexcept {
  attempt([&] {
    closed_ = true;
    reservation_.reset();
    engine_.forget(client_);
    for (const Peer& peer : peers_) {
      if (peer.link) peer.link->end({Fault::kUsage, "the communicator was aborted; destroy it"});
    }
    for (const Peer& peer : peers_) {
      if (peer.out != nullptr) engine_.close(peer.out);
      if (peer.in != nullptr) engine_.close(peer.in);
    }
    if (!gpu_) return;
    gpu_->copier->settle();
    for (const auto& [id, window] : windows_) gpu_->copier->forget({window.data, window.bytes});
  });
}

}  // namespace braid::rma
