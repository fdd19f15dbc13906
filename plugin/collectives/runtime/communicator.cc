#include "collectives/runtime/communicator.h"

#include <algorithm>

#include "collectives/schedule/formats.h"
#include "collectives/shim/hooks.h"
#include "collectives/shim/roster.h"
#include "nccl/common.h"

namespace braid::collective {
namespace {

// Puts one call's work on its CUDA stream: messages through NCCL, and the rest through Braid's kernels.
class StreamMachine final : public Machine {
 public:
  StreamMachine(const Runtime& runtime, std::byte* scratch, cu::Stream stream)
      : runtime_(runtime), scratch_(scratch), stream_(stream) {}

  std::byte* scratch(size_t /*bytes*/) override { return scratch_; }
  void copy(std::span<const Piece> pieces) override { runtime_.kernels().copy(pieces, stream_); }
  void sum(std::span<const Piece> pieces, Type type) override { runtime_.kernels().sum(pieces, type, stream_); }
  void exchange(std::span<const Message> messages) override { runtime_.nccl().exchange(messages, stream_); }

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
  if (!Group::ofThread().isOpen()) return;
  throw Error(Fault::kUsage, "this call waits for the other ranks; make it outside ncclGroupStart");
}

std::shared_ptr<Attachment> attachTo(ncclComm* comm) {
  requireNoGroup();
  installHooks();
  return Roster::get().attach(comm);
}

}  // namespace

Communicator::Communicator(ncclComm* comm, const Environment& environment)
    : runtime_(attachTo(comm), environment), log_(runtime_.nccl()) {
  const int rank = runtime_.nccl().rank();
  Partitions partitions = runtime_.meet([&]() -> const Policy& {
    policy_ = Policy::read(environment);
    // There Braid would see no group, so the ranks act as under BRAID_ALLTOALL=nccl.
    if (isNcclInProgram()) policy_.forced = kNcclName;
    offloadLayout_ = offload::Layout::of(rank, ranks(), policy_.settings, environment);
    // What fails here does so for any partitions, and must do so before the ranks part.
    registry_ = std::make_unique<Registry>(policy_.makeRegistry(Partitions::inRuns(ranks(), 1), rank));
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
void Communicator::takeWhatMayBeChosen() {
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

Offload& Communicator::startOffload() {
  if (runtime_.offload() == nullptr) requireNoGroup();
  try {
    return runtime_.startOffload(offloadLayout_, policy_.settings.offloadPlanes);
  } catch (const Error&) {
    registry_->forgoOffload();
    selector_ = std::make_unique<Selector>(policy_, *registry_);
    throw;
  }
}

int Communicator::registerWindow(std::span<std::byte> memory) {
  requireNoGroup();
  const gpu::InContext current = runtime_.attachment().inContext();
  return startOffload().registerWindow(memory);
}

braidDevice* Communicator::device() { return startOffload().device(); }

Offload& Communicator::offload() {
  if (runtime_.offload() != nullptr) return *runtime_.offload();
  throw Error(Fault::kUsage, "the offload engine has not started; register a window on all ranks first");
}

const Algorithm& Communicator::load(const std::string& path) {
  requireNoGroup();
  const gpu::InContext current = runtime_.attachment().inContext();
  std::optional<Algorithm> prepared;
  const std::vector<Answer> answers = runtime_.rollCall().agree([&] {
    prepared = registry_->prepare(loadSchedule(path), path);
    return prepared->digest.value_or(0);
  });
  if (const std::optional<int> other = firstToDiffer(answers); other || !prepared) {
    throw Error(Fault::kUsage, "ranks 0 and {} have different schedules; give all the same file", other.value_or(0));
  }
  const Algorithm& algorithm = registry_->add(std::move(*prepared));
  selector_ = std::make_unique<Selector>(policy_, *registry_);
  takeWhatMayBeChosen();
  return algorithm;
}

const Algorithm& Communicator::find(std::string_view name) {
  if (runtime_.ranksDiffer()) throw settingsDiffer();
  if (const auto& why = runtime_.noOffload(); why && lowercase(name) == kOffloadName) throw Error(*why);
  if (const Algorithm* algorithm = registry_->find(name)) return *algorithm;
  throw Error(Fault::kUsage, "there is no schedule '{}'; load it first, or use offload, {}", printable(name),
              kBuiltinNames);
}

std::vector<const Algorithm*> Communicator::contenders() {
  if (runtime_.ranksDiffer()) return {};
  std::vector<const Algorithm*> all = registry_->contenders();
  if (runtime_.noOffload()) std::erase_if(all, std::mem_fn(&Algorithm::isOffloaded));
  return all;
}

const Algorithm* Communicator::select(std::string_view call, std::optional<uint64_t> bytes, bool isEven) {
  Selection selection = runtime_.ranksDiffer() ? Selection{nullptr, kRanksDiffer} : selector_->select(bytes);
  const Algorithm* const chosen = selection.algorithm;
  if (chosen != nullptr && !chosen->isOffloaded() && (isEven || !chosen->routine.straight) &&
      (runtime_.noScratch() || countPerPass(chosen->routine, Type::kUint64, scratchBytes()) == 0)) {
    selection = {nullptr, "the ranks lack the scratch for a schedule"};
  }
  log_.note(call, bytes, {selection.name(), selection.reason});
  return selection.algorithm;
}

void Communicator::inGroup(const std::function<void(Group&)>& add) {
  Group& group = Group::ofThread();
  const NcclCalls& nccl = runtime_.nccl();
  nccl.check(group.start());
  try {
    add(group);
  } catch (...) {
    group.end();
    throw;
  }
  const int result = group.end();
  result == ncclInProgress ? runtime_.attachment().awaitLaunch() : nccl.check(result);
}

void Communicator::callNccl(cu::Stream stream, const std::function<void()>& call) {
  inGroup([&](Group& group) {
    group.noteOperation({shared_from_this(), &runtime_.attachment()}, stream);
    group.noteResult(ncclSuccess);
    call();
  });
}

// With no algorithm, each message takes its own way.
void Communicator::exchange(const Algorithm* algorithm, const std::vector<Message>& messages, cu::Stream stream) {
  Attachment& attachment = runtime_.attachment();
  if (algorithm != nullptr && runtime_.offload() == nullptr) {
    const gpu::InContext current = attachment.inContext();
    if (attachment.cuda().captureOf(stream).graph != nullptr) {
      throw Error(Fault::kUsage, "the offload engine cannot start in a capture; run it once before");
    }
    startOffload();
  }
  Offload* const engine = runtime_.offload();
  inGroup([&](Group& group) {
    std::vector<Message> forNccl;
    for (const Message& message : messages) {
      if (engine != nullptr && (algorithm != nullptr || selector_->messages().offloads(message.bytes))) {
        group.offload({shared_from_this(), &attachment}, *engine, stream, message);
      } else {
        forNccl.push_back(message);
      }
    }
    if (!forNccl.empty()) callNccl(stream, [&] { runtime_.nccl().exchange(forNccl, stream); });
  });
}

// Its stages depend on each other, so they cannot be among a group's work.
void Communicator::runSchedule(cu::Stream stream, bool needsScratch, std::function<void(Machine&)> steps) {
  const auto action = [self = shared_from_this(), stream, needsScratch, steps = std::move(steps)] {
    Runtime& runtime = self->runtime_;
    const gpu::InContext current = runtime.attachment().inContext();
    StreamMachine machine(runtime, needsScratch ? runtime.takeScratch(self->scratchBytes()) : nullptr, stream);
    runtime.attachment().order().enter(stream);
    steps(machine);
    runtime.attachment().order().leave(stream);
  };
  Group& group = Group::ofThread();
  if (group.isOpen()) group.noteOperation({shared_from_this(), &runtime_.attachment()}, stream);
  group.afterwards(runtime_.nccl().device(), runtime_.attachment().world(), action);
}

void Communicator::allToAll(const Operands& operands, cu::Stream stream) {
  if (operands.count == 0) return;
  const uint64_t bytes = blockBytesOf(operands.count, operands.type) * ranks();
  if (const Algorithm* const algorithm = select("all-to-all", bytes, true)) return run(algorithm, operands, stream);
  callNccl(stream, [&] { runtime_.nccl().allToAll(operands, stream); });
}

void Communicator::allToAll(const UnevenOperands& operands, cu::Stream stream) {
  checkCounts(operands, runtime_.nccl().rank());
  std::optional<uint64_t> bytes;
  if (operands.largestCount != 0) bytes = blockBytesOf(operands.largestCount, operands.type) * ranks();
  const Algorithm* const algorithm = select("uneven all-to-all", bytes, false);
  const std::vector<Message> messages = messagesOf(operands);
  if (algorithm == nullptr && bytes) return callNccl(stream, [&] { runtime_.nccl().exchange(messages, stream); });
  if (algorithm == nullptr || algorithm->isOffloaded()) return exchange(algorithm, messages, stream);
  runSchedule(stream, !algorithm->routine.straight, [=, room = scratchBytes()](Machine& machine) {
    runInScratch(algorithm->routine, operands, machine, room);
  });
}

void Communicator::run(const Algorithm* algorithm, const Operands& operands, cu::Stream stream) {
  if (!registry_->holds(algorithm)) {
    throw Error(Fault::kUsage, "the schedule is another communicator's; load it on this one");
  }
  if (algorithm->isOffloaded()) return exchange(algorithm, messagesOf(operands, ranks()), stream);
  if (algorithm->routine.collective == Collective::kAllReduce) checkSummable(operands);
  if (blockBytesOf(operands.count, operands.type) == 0) return;
  runSchedule(stream, true, [=, room = scratchBytes()](Machine& machine) {
    runInScratch(algorithm->routine, operands, machine, room);
  });
}

}  // namespace braid::collective
