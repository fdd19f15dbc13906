#include "collectives/runtime/collective_comm.h"

#include <algorithm>

#include "collectives/schedule/formats.h"
#include "collectives/shim/comm_table.h"
#include "collectives/shim/hooks.h"
#include "nccl/common.h"

namespace braid::collective {
namespace {

// Puts one call's work on its CUDA stream: messages through NCCL, and the rest through Braid's kernels.
class StreamBackend final : public ExecutionBackend {
 public:
  StreamBackend(const Runtime& runtime, std::byte* scratch, cu::Stream stream)
      : runtime_(runtime), scratch_(scratch), stream_(stream) {}

  std::byte* scratch(size_t /*bytes*/) override { return scratch_; }
  void copy(std::span<const MemoryPiece> pieces) override { runtime_.kernels().copy(pieces, stream_); }
  void sum(std::span<const MemoryPiece> pieces, Type type) override { runtime_.kernels().sum(pieces, type, stream_); }
  void exchange(std::span<const P2pMessage> messages) override { runtime_.nccl().exchange(messages, stream_); }

 private:
  const Runtime& runtime_;
  std::byte* scratch_;
  cu::Stream stream_;
};

void checkSummable(const Operands& operands) {
  if (!Kernels::canSum(operands.type)) throw Error(Fault::kUsage, "Braid cannot sum 8-bit floats; use ncclAllReduce");
  if ((cu::addressOf(operands.input) | cu::addressOf(operands.output)) % sizeOf(operands.type) != 0) {
    throw Error(Fault::kUsage, "a buffer is not aligned to its type; align it to {} bytes", sizeOf(operands.type));
  }
}

void requireNoGroup() {
  if (!NcclGroup::ofThread().isOpen()) return;
  throw Error(Fault::kUsage, "this call waits for the other ranks; make it outside ncclGroupStart");
}

std::shared_ptr<CommState> attachTo(ncclComm* comm) {
  requireNoGroup();
  installHooks();
  return CommTable::get().attach(comm);
}

}  // namespace

CollectiveComm::CollectiveComm(ncclComm* comm, const Environment& environment)
    : runtime_(attachTo(comm), environment), log_(runtime_.nccl()) {
  const int rank = runtime_.nccl().rank();
  Partitions partitions = runtime_.agreeOnPolicy([&]() -> const Policy& {
    policy_ = Policy::read(environment);
    // There Braid would see no group, so the ranks act as under BRAID_ALLTOALL=nccl.
    if (isNcclInProgram()) policy_.forced = kNcclName;
    offloadLayout_ = offload::EngineLayout::of(rank, ranks(), policy_.settings, environment);
    // What fails here does so for any partitions, and must do so before the ranks part.
    registry_ = std::make_unique<AlgorithmRegistry>(policy_.makeRegistry(Partitions::inRuns(ranks(), 1), rank));
    for (const tuner::Table& table : policy_.tuning.profile.tables) registry_->find(table.schedule);
    return policy_;
  });
  policy_.files.clear();
  registry_->repartition(std::move(partitions));
  selector_ = std::make_unique<Selector>(policy_, *registry_);
  if (rank == 0) libraryLog().info("collectives for {}", selector_->shape().describe());
  takeWhatMayBeChosen();
}

// Now, since a failure in the middle of a step is worse, and a capture could not start the engine.
void CollectiveComm::takeWhatMayBeChosen() {
  if (runtime_.ranksDiffer()) return;
  try {
    if (selector_->mayOffload()) startOffload();
  } catch (const Error& error) {
    if (policy_.forced == kOffloadName) throw;
    if (!runtime_.lacksPlugin()) warnOfNoOffload(error);
  }
  try {
    if (selector_->mayRunSchedule()) runtime_.takeScratch(scratchBytes());
  } catch (const Error& error) {
    libraryLog().warn("all-to-all goes without Braid's schedules: {}", error.what());
  }
}

GpuOffload& CollectiveComm::startOffload() {
  if (runtime_.offload() == nullptr) requireNoGroup();
  try {
    return runtime_.startOffload(offloadLayout_, policy_.settings.offloadPlanes);
  } catch (const Error&) {
    registry_->forgoOffload();
    selector_ = std::make_unique<Selector>(policy_, *registry_);
    throw;
  }
}

int CollectiveComm::registerWindow(std::span<std::byte> memory) {
  requireNoGroup();
  const gpu::InContext current = runtime_.commState().inContext();
  return startOffload().registerWindow(memory);
}

braidDevice* CollectiveComm::device() { return startOffload().device(); }

GpuOffload& CollectiveComm::offload() {
  if (runtime_.offload() != nullptr) return *runtime_.offload();
  throw Error(Fault::kUsage, "the offload engine has not started; register a window on all ranks first");
}

const CollectiveAlgorithm& CollectiveComm::load(const std::string& path) {
  requireNoGroup();
  const gpu::InContext current = runtime_.commState().inContext();
  std::optional<CollectiveAlgorithm> prepared;
  const std::vector<RankAnswer> answers = runtime_.bootstrap().agree([&] {
    prepared = registry_->prepare(loadSchedule(path), path);
    return prepared->digest.value_or(0);
  });
  if (const std::optional<int> other = firstToDiffer(answers); other || !prepared) {
    throw Error(Fault::kUsage, "ranks 0 and {} have different schedules; give all the same file", other.value_or(0));
  }
  const CollectiveAlgorithm& algorithm = registry_->add(std::move(*prepared));
  selector_ = std::make_unique<Selector>(policy_, *registry_);
  takeWhatMayBeChosen();
  return algorithm;
}

const CollectiveAlgorithm& CollectiveComm::find(std::string_view name) {
  if (runtime_.ranksDiffer()) throw settingsDiffer();
  if (const auto& why = runtime_.noOffload(); why && lowercase(name) == kOffloadName) throw Error(*why);
  if (const CollectiveAlgorithm* algorithm = registry_->find(name)) return *algorithm;
  throw Error(Fault::kUsage, "there is no schedule '{}'; load it first, or use offload, {}", printable(name),
              kBuiltinNames);
}

std::vector<const CollectiveAlgorithm*> CollectiveComm::contenders() {
  if (runtime_.ranksDiffer()) return {};
  std::vector<const CollectiveAlgorithm*> all = registry_->contenders();
  if (runtime_.noOffload()) std::erase_if(all, std::mem_fn(&CollectiveAlgorithm::isOffloaded));
  return all;
}

const CollectiveAlgorithm* CollectiveComm::select(std::string_view call, std::optional<uint64_t> bytes, bool isEven) {
  AlgorithmChoice selection =
      runtime_.ranksDiffer() ? AlgorithmChoice{nullptr, kRanksDiffer} : selector_->select(bytes);
  const CollectiveAlgorithm* const chosen = selection.algorithm;
  if (chosen != nullptr && !chosen->isOffloaded() && (isEven || !chosen->plan.straight) &&
      (runtime_.noScratch() || countPerPass(chosen->plan, Type::kUint64, scratchBytes()) == 0)) {
    selection = {nullptr, "the ranks lack the scratch for a schedule"};
  }
  log_.note(call, bytes, {selection.name(), selection.reason});
  return selection.algorithm;
}

void CollectiveComm::inGroup(const std::function<void(NcclGroup&)>& add) {
  NcclGroup& group = NcclGroup::ofThread();
  const NcclCalls& nccl = runtime_.nccl();
  nccl.check(group.start());
  try {
    add(group);
  } catch (...) {
    group.end();
    throw;
  }
  const int result = group.end();
  result == ncclInProgress ? runtime_.commState().awaitLaunch() : nccl.check(result);
}

void CollectiveComm::callNccl(cu::Stream stream, const std::function<void()>& call) {
  inGroup([&](NcclGroup& group) {
    group.noteOperation({shared_from_this(), &runtime_.commState()}, stream);
    group.noteResult(ncclSuccess);
    call();
  });
}

// With no algorithm, each message takes its own way.
void CollectiveComm::exchange(const CollectiveAlgorithm* algorithm, const std::vector<P2pMessage>& messages,
                              cu::Stream stream) {
  CommState& commState = runtime_.commState();
  if (algorithm != nullptr && runtime_.offload() == nullptr) {
    const gpu::InContext current = commState.inContext();
    if (commState.cuda().captureOf(stream).graph != nullptr) {
      throw Error(Fault::kUsage, "the offload engine cannot start in a capture; run it once before");
    }
    startOffload();
  }
  GpuOffload* const engine = runtime_.offload();
  inGroup([&](NcclGroup& group) {
    std::vector<P2pMessage> forNccl;
    for (const P2pMessage& message : messages) {
      if (engine != nullptr && (algorithm != nullptr || selector_->messages().offloads(message.bytes))) {
        group.offload({shared_from_this(), &commState}, *engine, stream, message);
      } else {
        forNccl.push_back(message);
      }
    }
    if (!forNccl.empty()) callNccl(stream, [&] { runtime_.nccl().exchange(forNccl, stream); });
  });
}

// Its stages depend on each other, so they cannot be among a group's work.
void CollectiveComm::runSchedule(cu::Stream stream, bool needsScratch, std::function<void(ExecutionBackend&)> steps) {
  const auto action = [self = shared_from_this(), stream, needsScratch, steps = std::move(steps)] {
    Runtime& runtime = self->runtime_;
    const gpu::InContext current = runtime.commState().inContext();
    StreamBackend backend(runtime, needsScratch ? runtime.takeScratch(self->scratchBytes()) : nullptr, stream);
    runtime.commState().order().enter(stream);
    steps(backend);
    runtime.commState().order().leave(stream);
  };
  NcclGroup& group = NcclGroup::ofThread();
  if (group.isOpen()) group.noteOperation({shared_from_this(), &runtime_.commState()}, stream);
  group.afterwards(runtime_.nccl().device(), runtime_.commState().world(), action);
}

void CollectiveComm::allToAll(const Operands& operands, cu::Stream stream) {
  if (operands.count == 0) return;
  const uint64_t bytes = blockBytesOf(operands.count, operands.type) * ranks();
  if (const CollectiveAlgorithm* const algorithm = select("all-to-all", bytes, true))
    return run(algorithm, operands, stream);
  callNccl(stream, [&] { runtime_.nccl().allToAll(operands, stream); });
}

void CollectiveComm::allToAll(const UnevenOperands& operands, cu::Stream stream) {
  checkCounts(operands, runtime_.nccl().rank());
  std::optional<uint64_t> bytes;
  if (operands.largestCount != 0) bytes = blockBytesOf(operands.largestCount, operands.type) * ranks();
  const CollectiveAlgorithm* const algorithm = select("uneven all-to-all", bytes, false);
  const std::vector<P2pMessage> messages = messagesOf(operands);
  if (algorithm == nullptr && bytes) return callNccl(stream, [&] { runtime_.nccl().exchange(messages, stream); });
  if (algorithm == nullptr || algorithm->isOffloaded()) return exchange(algorithm, messages, stream);
  runSchedule(stream, !algorithm->plan.straight, [=, room = scratchBytes()](ExecutionBackend& backend) {
    runInScratch(algorithm->plan, operands, backend, room);
  });
}

void CollectiveComm::run(const CollectiveAlgorithm* algorithm, const Operands& operands, cu::Stream stream) {
  if (!registry_->holds(algorithm)) {
    throw Error(Fault::kUsage, "the schedule is another communicator's; load it on this one");
  }
  if (algorithm->isOffloaded()) return exchange(algorithm, messagesOf(operands, ranks()), stream);
  if (algorithm->plan.collective == Collective::kAllReduce) checkSummable(operands);
  if (blockBytesOf(operands.count, operands.type) == 0) return;
  runSchedule(stream, true, [=, room = scratchBytes()](ExecutionBackend& backend) {
    runInScratch(algorithm->plan, operands, backend, room);
  });
}

}  // namespace braid::collective
