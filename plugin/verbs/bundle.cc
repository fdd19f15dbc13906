#include "verbs/bundle.h"

#include <algorithm>

#include "common/error.h"

namespace braid::verbs {
namespace {

constexpr uint32_t kFlushReads = kMaxReceives;

// These count only on a NIC that has no shared receive queues.
constexpr uint32_t kSliceReceives = 128;
constexpr uint32_t kGrantReceives = 64;

QueuePair::Shape shapeOf(End end, uint32_t place) {
  const uint32_t notes = Lane::kPings + (place == 0 ? Lane::kNotes : 0);
  if (end == End::kReceiver) return {notes, kSliceReceives, IBV_ACCESS_REMOTE_WRITE};
  return {kMaxSlicesPerLane * Bundle::kRequestsPerSlice + notes, place == 0 ? kGrantReceives : 0,
          IBV_ACCESS_REMOTE_WRITE, /*sendsPayload=*/true};
}

}  // namespace

bool isMistake(ibv_wc_status status) {
  return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_ACCESS_ERR ||
         status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR;
}

Bundle::Bundle(End end, Spec spec, uint32_t lanes, const NcclSettings& nccl, uint32_t first)
    : spec_(std::move(spec)), nccl_(nccl) {
  try {
    while (lanes_.size() < lanes)
      lanes_.push_back(std::make_unique<Lane>(*spec_.port, shapeOf(end, first + lanes_.size()), nccl));
  } catch (const Error&) {
    if (lanes_.empty()) throw;
  }
  if (first != 0 || lanes == 0) return;
  const int access = IBV_ACCESS_LOCAL_WRITE | (end == End::kSender ? IBV_ACCESS_REMOTE_WRITE : 0);
  ringRegion_ = nic().registerOrdered(spec_.ring.get(), sizeof(AdvertRing), access);
}

RemoteAddress Bundle::ringAddress() const {
  return ringRegion_ ? RemoteAddress{reinterpret_cast<uintptr_t>(spec_.ring.get()), ringRegion_->rkey}
                     : RemoteAddress{};
}

std::vector<QueuePairInfo> Bundle::info() const {
  std::vector<QueuePairInfo> all;
  all.reserve(lanes_.size());
  for (const auto& lane : lanes_) all.push_back(lane->queuePair().info());
  return all;
}

void Bundle::connect(std::span<const QueuePairInfo> remote, Duration patience) {
  const Time deadline = std::chrono::steady_clock::now() + patience;
  spec_.path.gidIndex = locateGid(*spec_.port, spec_.path.gidIndex, spec_.path.localGid);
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
    if (completion.status != IBV_WC_SUCCESS) throw Error(Fault::kRemote, "the probe failed: {}", describe(completion));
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
  if (place != 0) return;
  loopback_ = std::move(donor.loopback_);
  ringRegion_ = std::move(donor.ringRegion_);
  peerRing_ = donor.peerRing_;
}

void Bundle::halt() {
  lanes_.clear();
  loopback_.reset();
  ringRegion_.reset();
}

void Bundle::discard() {
  forEachLane([](uint32_t /*place*/, Lane& lane) { lane.stop(); });
  Remains remains = std::move(lanes_);
  remains.push_back(std::move(loopback_));
  halt();
  spec_.dispose(std::move(remains));
}

Pulses Bundle::examine() const {
  Pulses pulses;
  forEachLane([&](uint32_t place, Lane& lane) { pulses[place] = lane.examine(); });
  return pulses;
}

void Bundle::ping() const {
  bool hasIdle = false;
  for (const auto& lane : lanes_) {
    if (lane && (lane->isWaiting() || !std::exchange(hasIdle, true))) lane->ping();
  }
}

std::optional<std::string> Bundle::silentFailure() const {
  std::optional<std::string> failure;
  forEachLane([&](uint32_t /*place*/, Lane& lane) {
    if (nic().failed() || lane.completions().broken()) {
      failure = text("{} has failed; see the kernel's log", nic().name());
    } else if (lane.refusal() != 0) {
      failure = text("cannot post a send on {}: {}", nic().name(), describeErrno(lane.refusal()));
    }
  });
  return failure;
}

bool Bundle::tell(Immediate immediate) const {
  if (!lane(0).hasRoomForNote()) return false;
  ibv_send_wr note{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = immediate.encode()};
  lane(0).sendNote(note);
  return true;
}

std::string Bundle::describe(const ibv_wc& failed) const {
  const bool silent = failed.status == IBV_WC_RETRY_EXC_ERR;
  return text("{} (status {}, vendor error {:#x}){}", nic().library().statusText(failed.status),
              static_cast<int>(failed.status), failed.vendor_err,
              silent ? "; check that the peer is running and that the link is up" : "");
}

}  // namespace braid::verbs
