#include "collective/communicator.h"

#include <algorithm>
#include <bit>

#include "base/fingerprint.h"
#include "collective/formats.h"
#include "collective/kernel_source.h"
#include "collective/library_log.h"
#include "collective/stream_machine.h"
#include "gpu/context.h"

namespace braid::collective {
namespace {

std::optional<int> firstToDiffer(const std::vector<Answer>& answers) {
  const auto other =
      std::ranges::find_if(answers, [&](const Answer& answer) { return answer.value != answers[0].value; });
  return other == answers.end() ? std::nullopt : std::optional<int>(other - answers.begin());
}

Error settingsDiffer() { return Error(Fault::kUsage, "the ranks differ in their BRAID_* settings; give all the same"); }

void checkSummable(const Operands& operands) {
  if (sumKernelFor(operands.type) == nullptr)
    throw Error(Fault::kUsage, "Braid cannot sum 8-bit floats; use ncclAllReduce");
  if ((cu::addressOf(operands.input) | cu::addressOf(operands.output)) % sizeOf(operands.type) != 0) {
    throw Error(Fault::kUsage, "a buffer is not aligned to its type; align it to {} bytes", sizeOf(operands.type));
  }
}

}  // namespace

// What must be made and destroyed with the GPU's context current.
struct Communicator::Device {
  Device(const Cuda& cuda, const NcclCalls& nccl, const Environment& environment)
      : scratch(cuda), rollCall(nccl, cuda, scratch, environment) {}

  std::unique_ptr<Kernels> kernels;
  Scratch scratch;  // after the kernels, so that it waits for their last use before they go
  RollCall rollCall;
  std::unique_ptr<Offload> offload;
};

Communicator::Communicator(ncclComm* comm, const Environment& environment, const std::atomic<bool>& aborted)
    : nccl_(comm),
      cuda_(Cuda::get()),
      context_(cuda_, nccl_.device()),
      aborted_(aborted),
      allAtOnce_(allAtOnce(nccl_.rank(), ranks())) {
  const gpu::InContext inContext(cuda_, context_.get());
  device_ = std::make_unique<Device>(cuda_, nccl_, environment);
  try {
    meet(environment);
  } catch (...) {
    device_.reset();
    throw;
  }
}

Communicator::~Communicator() {
  const gpu::InContext inContext(cuda_, context_.get());
  device_.reset();
}

void Communicator::meet(const Environment& environment) {
  const std::vector<Answer> answers = device_->rollCall.agree([&] {
    device_->kernels = std::make_unique<Kernels>(cuda_);
    policy_ = Policy::read(environment);
    offloadLayout_ = offload::Layout::of(nccl_.rank(), ranks(), policy_.settings, environment);
    // What fails here does so for any partitions, and must do so before the ranks part.
    registry_ = std::make_unique<Registry>(policy_.makeRegistry(Partitions::inRuns(ranks(), 1), nccl_.rank()));
    for (const tuner::Table& table : policy_.tuning.profile.tables) registry_->find(table.schedule);
    return fingerprint(text("{} {}", BRAID_VERSION, policy_.digest()));
  });
  if (const std::optional<int> other = firstToDiffer(answers)) {
    ranksDiffer_ = true;
    libraryLog().warnOnce(
        text("ranks 0 and {} differ in Braid's version, BRAID_ALLTOALL, BRAID_SCHEDULES, BRAID_PROFILE, "
             "BRAID_PARTITION_SIZE or BRAID_OFFLOAD_SLOT_KB, so all-to-all stays with NCCL; give all ranks the same",
             *other));
    noOffload_ = settingsDiffer();
  } else {
    meetForOffload();
  }

  std::vector<uint64_t> hosts(answers.size());
  std::ranges::transform(answers, hosts.begin(), &Answer::host);
  const std::optional<int> size = policy_.tuning.partitionSize;
  registry_->repartition(size ? Partitions::inRuns(ranks(), *size) : Partitions(hosts));
  selector_ = std::make_unique<Selector>(policy_, *registry_);
  policy_.files.clear();
  if (nccl_.rank() == 0) libraryLog().info("collectives for {}", selector_->shape().describe());
  try {
    if (!noOffload_ && selector_->mayOffload()) startOffload();  // now, since a capture could not
  } catch (const Error& error) {
    if (policy_.forced == kOffloadName) throw;
    libraryLog().warn("all-to-all goes without the offload engine, which cannot start: {}", error.what());
  }
}

void Communicator::meetForOffload() {
  const std::vector<Answer> answers = device_->rollCall.agree([] { return loadedNetPlugin() != nullptr ? 1 : 0; });
  const auto lacking = std::ranges::find(answers, 0, &Answer::value);
  if (lacking == answers.end()) return;
  registry_->forgoOffload();
  noOffload_ = Error(Fault::kUsage,
                     "the offload engine needs Braid's net plugin, which rank {} lacks; set NCCL_NET_PLUGIN=braid",
                     lacking - answers.begin());
  if (policy_.forced == kOffloadName) throw noOffload_->within("BRAID_ALLTOALL");
}

Offload& Communicator::startOffload() {
  if (noOffload_) throw Error(*noOffload_);
  if (device_->offload) return *device_->offload;
  const Offload::Parts parts{cuda_, nccl_.device(), *device_->kernels, device_->rollCall, aborted_};
  try {
    device_->offload =
        std::make_unique<Offload>(parts, *loadedNetPlugin(), offloadLayout_, policy_.settings.offloadPlanes);
  } catch (const Error& error) {  // on all ranks
    noOffload_ = error;
    registry_->forgoOffload();
    selector_ = std::make_unique<Selector>(policy_, *registry_);
    throw;
  }
  return *device_->offload;
}

int Communicator::registerWindow(std::span<std::byte> memory) {
  const gpu::InContext inContext(cuda_, context_.get());
  return startOffload().registerWindow(memory);
}

braidDevice* Communicator::device() {
  const gpu::InContext inContext(cuda_, context_.get());
  return startOffload().device();
}

Offload& Communicator::offload() {
  if (device_->offload) return *device_->offload;
  throw Error(Fault::kUsage, "the offload engine has not started; register a window on all ranks first");
}

const Algorithm& Communicator::load(const std::string& path) {
  const gpu::InContext inContext(cuda_, context_.get());
  std::optional<Algorithm> prepared;
  const std::vector<Answer> answers = device_->rollCall.agree([&] {
    prepared = registry_->prepare(loadSchedule(path), path);
    return prepared->digest.value_or(0);
  });
  if (const std::optional<int> other = firstToDiffer(answers); other || !prepared) {
    throw Error(Fault::kUsage, "ranks 0 and {} have different schedules; give all the same file", other.value_or(0));
  }
  const Algorithm& algorithm = registry_->add(std::move(*prepared));
  selector_ = std::make_unique<Selector>(policy_, *registry_);
  return algorithm;
}

const Algorithm& Communicator::find(std::string_view name) {
  if (ranksDiffer_) throw settingsDiffer();
  if (const Algorithm* algorithm = registry_->find(name)) return *algorithm;
  if (noOffload_ && lowercase(name) == kOffloadName) throw Error(*noOffload_);
  throw Error(Fault::kUsage, "there is no schedule '{}'; load it first, or use offload, {}", printable(name),
              kBuiltinNames);
}

std::vector<const Algorithm*> Communicator::contenders() {
  return ranksDiffer_ ? std::vector<const Algorithm*>() : registry_->contenders();
}

Selection Communicator::select(std::string_view call, std::optional<uint64_t> bytes) {
  const Selection selection =
      ranksDiffer_ ? Selection{nullptr, "the ranks' settings differ"} : selector_->select(bytes);
  if (nccl_.rank() == 0 && logged_.insert({call, std::bit_width(bytes.value_or(0)), selection.algorithm}).second) {
    libraryLog().info("{}{} on {} ranks: {}, since {}", call, bytes ? text(" of {} bytes", *bytes) : "", ranks(),
                      selection.name(), selection.reason);
  }
  return selection;
}

void Communicator::runOn(cu::Stream stream, const Algorithm* algorithm, const auto& operands) {
  const gpu::InContext inContext(cuda_, context_.get());
  if (algorithm == nullptr || !algorithm->isOffloaded()) {
    StreamMachine machine(nccl_, *device_->kernels, device_->scratch, stream);
    return collective::run(algorithm != nullptr ? algorithm->routine : allAtOnce_, operands, machine);
  }
  if (!device_->offload && cuda_.captureOf(stream).graph != nullptr) {
    throw Error(Fault::kUsage, "the offload engine cannot start in a capture; run it once before");
  }
  OffloadMachine machine(nccl_, *device_->kernels, device_->scratch, stream, startOffload());
  collective::run(algorithm->routine, operands, machine);
  machine.finish();
}

void Communicator::allToAll(const Operands& operands, cu::Stream stream) {
  if (operands.count == 0) return;
  const Algorithm* const algorithm = select("all-to-all", operands.count * sizeOf(operands.type) * ranks()).algorithm;
  if (algorithm == nullptr && nccl_.hasAllToAll()) return nccl_.allToAll(operands, stream);
  runOn(stream, algorithm, operands);
}

void Communicator::allToAll(const UnevenOperands& operands, cu::Stream stream) {
  std::optional<uint64_t> bytes;
  if (operands.largestCount != 0) bytes = operands.largestCount * sizeOf(operands.type) * ranks();
  const Algorithm* const algorithm = select("uneven all-to-all", bytes).algorithm;
  runOn(stream, algorithm, operands);
}

void Communicator::run(const Algorithm* algorithm, const Operands& operands, cu::Stream stream) {
  if (!registry_->holds(algorithm))
    throw Error(Fault::kUsage, "the schedule is another communicator's; load it on this one");
  if (algorithm->routine.collective == Collective::kAllReduce) checkSummable(operands);
  runOn(stream, algorithm, operands);
}

}  // namespace braid::collective
