#include "verbs/bundle.h"

#include "base/error.h"

namespace braid::verbs {
namespace {

constexpr uint32_t kFlushReads = kMaxReceives;

struct Regions final : Memory {
  std::vector<std::shared_ptr<const ibv_mr>> held;
};

QueuePair::Shape shapeOf(Bundle::End end, uint32_t lane) {
  if (end == Bundle::End::kSender) return {kMaxSlicesPerLane * Bundle::kRequestsPerSlice, 1, IBV_ACCESS_REMOTE_WRITE};
  return {lane == 0 ? Bundle::kAdvertWrites : 1, Bundle::kReceivesPerLane, IBV_ACCESS_REMOTE_WRITE};
}

}  // namespace

Bundle::Bundle(End end, Spec spec, uint32_t lanes, const NcclSettings& nccl) : spec_(std::move(spec)), nccl_(nccl) {
  // Room for every request, since a failing queue pair completes the unsignalled ones too.
  size_t entries = kFlushReads;
  for (uint32_t lane = 0; lane < lanes; ++lane) entries += shapeOf(end, lane).sends + shapeOf(end, lane).receives;
  completions_ = nic().createCompletionQueue(entries, broken_);
  for (uint32_t lane = 0; lane < lanes; ++lane) {
    lanes_.emplace_back(*spec_.port, completions_.get(), shapeOf(end, lane), nccl);
  }
}

std::vector<QueuePairInfo> Bundle::info() const {
  std::vector<QueuePairInfo> all;
  all.reserve(lanes_.size());
  for (const QueuePair& lane : lanes_) all.push_back(lane.info());
  return all;
}

void Bundle::connect(std::span<const QueuePairInfo> remote, Duration patience) {
  const Time deadline = std::chrono::steady_clock::now() + patience;
  if (remote.size() != lanes_.size()) {
    throw Error(Fault::kRemote, "the peer answered {} queue pairs with {}", lanes_.size(), remote.size());
  }
  for (size_t lane = 0; lane < lanes_.size(); ++lane) lanes_[lane].connect(spec_.path, remote[lane], deadline);
}

void Bundle::probe(RemoteAddress scratch) {
  ibv_sge packet = nic().scratchPiece(128U << spec_.path.mtu);
  for (const QueuePair& lane : lanes_) {
    ibv_send_wr write{.sg_list = &packet, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    write.wr.rdma = {scratch.address, static_cast<uint32_t>(scratch.key)};
    lane.send(write);
    ++probesOut_;
  }
}

bool Bundle::probed() {
  poll([&](const ibv_wc&) { --probesOut_; });
  return probesOut_ == 0;
}

void Bundle::addLoopback(Duration patience) {
  const Time deadline = std::chrono::steady_clock::now() + patience;
  loopback_.emplace(*spec_.port, completions_.get(), QueuePair::Shape{kFlushReads, 1, IBV_ACCESS_REMOTE_READ}, nccl_);
  Path path = spec_.path;
  path.remoteGid = path.localGid;
  path.remoteLid = spec_.port->attributes.lid;
  loopback_->connect(path, {loopback_->info().number, loopback_->info().firstPacket}, deadline);
}

void Bundle::halt() {
  lanes_.clear();
  loopback_.reset();
}

void Bundle::throwPollFailure() const { throw Error(Fault::kSystem, "cannot poll for completions on {}", spec_.label); }

void Bundle::throwFailed(const ibv_wc& completion) const {
  const bool silent = completion.status == IBV_WC_RETRY_EXC_ERR;
  throw Error(Fault::kRemote, "route {} failed: {} (status {}, vendor error {:#x}){}", spec_.label,
              nic().library().statusText(completion.status), static_cast<int>(completion.status), completion.vendor_err,
              silent ? "; check that the peer is running and that the link is up" : "");
}

void checkHealth(const Bundles& routes) {
  for (const auto& route : routes) {
    if (route->broken()) throw Error(Fault::kSystem, "{} has failed; see the kernel's log", route->nic().name());
  }
}

std::unique_ptr<Memory> registerOn(const Bundles& routes, const MemoryRange& range) {
  auto regions = std::make_unique<Regions>();
  std::tie(regions->begin, regions->end) = pagesOf(range);
  if (range.size == 0) {
    regions->end = regions->begin;
    return regions;
  }
  regions->routes = 0;
  for (size_t route = 0; route < routes.size(); ++route) {
    Nic& nic = routes[route]->nic();
    if ((range.onGpu && routes[route]->spec().far) || (range.dmaBuf >= 0 && !nic.hasDmaBuf())) continue;
    try {
      regions->held.push_back(nic.registerPayload(range));
    } catch (const Error& error) {
      if (regions->routes == 0) throw;
      routes[route]->spec().log->warnOnce(text("some buffers will do without {}: {}", nic.name(), error.what()));
      continue;
    }
    const ibv_mr& region = *regions->held.back();
    regions->routes |= 1U << route;
    regions->localKeys[route] = region.lkey;
    regions->remoteKeys[route] = region.rkey;
  }
  if (regions->routes == 0) {
    throw Error(Fault::kUsage,
                "no route may touch this GPU memory: {} is far from the NIC that NCCL chose, or has no DMA-BUF; repair "
                "that NIC's route, or set BRAID_GPUDIRECT=off",
                routes.front()->spec().label);
  }
  return regions;
}

}  // namespace braid::verbs
