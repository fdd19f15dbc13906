#include "verbs/bundle.h"

#include <algorithm>

#include "base/error.h"

namespace braid::verbs {
namespace {

constexpr uint32_t kFlushReads = kMaxReceives;

// These count only on a NIC that has no shared receive queues.
constexpr uint32_t kSliceReceives = 128;
constexpr uint32_t kGrantReceives = 64;

QueuePair::Shape shapeOf(Bundle::End end, uint32_t place) {
  const uint32_t notes = place == 0 ? Lane::kNotes : 0;
  if (end == Bundle::End::kReceiver) return {std::max(notes, 1U), kSliceReceives, IBV_ACCESS_REMOTE_WRITE};
  return {kMaxSlicesPerLane * Bundle::kRequestsPerSlice + notes, place == 0 ? kGrantReceives : 0,
          IBV_ACCESS_REMOTE_WRITE};
}

}  // namespace

Bundle::Bundle(End end, Spec spec, uint32_t lanes, const NcclSettings& nccl, uint32_t first)
    : spec_(std::move(spec)), nccl_(nccl) {
  try {
    while (lanes_.size() < lanes)
      lanes_.push_back(std::make_unique<Lane>(*spec_.port, shapeOf(end, first + lanes_.size()), nccl));
  } catch (const Error&) {
    if (lanes_.empty()) throw;
  }
}

std::vector<QueuePairInfo> Bundle::info() const {
  std::vector<QueuePairInfo> all;
  all.reserve(lanes_.size());
  for (const auto& lane : lanes_) all.push_back(lane->queuePair().info());
  return all;
}

void Bundle::connect(std::span<const QueuePairInfo> remote, Duration patience) {
  const Time deadline = std::chrono::steady_clock::now() + patience;
  lanes_.resize(std::min(lanes_.size(), remote.size()));
  for (size_t lane = 0; lane < lanes_.size(); ++lane)
    lanes_[lane]->queuePair().connect(spec_.path, remote[lane], deadline);
}

void Bundle::probe(RemoteAddress scratch) {
  ibv_sge packet = nic().scratchPiece(128U << spec_.path.mtu);
  for (const auto& lane : lanes_) {
    ibv_send_wr write{.sg_list = &packet, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    write.wr.rdma = {scratch.address, static_cast<uint32_t>(scratch.key)};
    lane->send({&write, 1}, 0);
    ++probesOut_;
  }
}

bool Bundle::probed() {
  for (const auto& lane : lanes_) lane->completions().poll();
  take([&](uint32_t /*place*/, const ibv_wc& completion) {
    if (completion.opcode != IBV_WC_RDMA_WRITE) throw Error(Fault::kRemote, "the peer used a lane before it was ready");
    --probesOut_;
  });
  return probesOut_ == 0;
}

void Bundle::addLoopback(Duration patience) {
  const Time deadline = std::chrono::steady_clock::now() + patience;
  loopback_ = std::make_unique<Lane>(*spec_.port, QueuePair::Shape{kFlushReads, 0, IBV_ACCESS_REMOTE_READ}, nccl_);
  Path path = spec_.path;
  path.remoteGid = path.localGid;
  path.remoteLid = spec_.port->attributes.lid;
  QueuePair& queuePair = loopback_->queuePair();
  queuePair.connect(path, {queuePair.info().number, queuePair.info().firstPacket}, deadline);
}

void Bundle::adopt(uint32_t place, Bundle& donor) {
  if (place >= lanes_.size()) lanes_.resize(place + 1);
  lanes_[place] = std::move(donor.lanes_.front());
  if (!loopback_) loopback_ = std::move(donor.loopback_);
}

void Bundle::halt() {
  lanes_.clear();
  loopback_.reset();
}

bool Bundle::broken() const {
  return std::any_of(lanes_.begin(), lanes_.end(),
                     [&](const auto& lane) { return lane && (lane->completions().broken() || nic().failed()); });
}

bool Bundle::tell(uint32_t immediate) const {
  if (!lane(0).hasRoomForNotes(1)) return false;
  ibv_send_wr note{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = immediate};
  lane(0).sendNotes({&note, 1});
  return true;
}

void Bundle::throwFailed(const ibv_wc& completion) const {
  const bool silent = completion.status == IBV_WC_RETRY_EXC_ERR;
  throw Error(Fault::kRemote, "route {} failed: {} (status {}, vendor error {:#x}){}", spec_.label,
              nic().library().statusText(completion.status), static_cast<int>(completion.status), completion.vendor_err,
              silent ? "; check that the peer is running and that the link is up" : "");
}

}  // namespace braid::verbs
