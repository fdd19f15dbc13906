// Runs random programs. Each rank writes its part of one in its own way: by other calls, streams, groups and graphs.
#include <span>

#include "common/fingerprint.h"
#include "random_program.h"

namespace braid::job {
namespace {

class ProgramRunner {
 public:
  ProgramRunner(JobRank& self, ncclComm* nccl, bool usesApi) : self_(self), nccl_(nccl), streams_{self.stream} {
    call("ncclCommCount", nccl, &ranks_);
    if (usesApi) succeed(braidCommCreate(&braid_, nccl));
    for (CUstream_st*& stream : std::span(streams_).subspan(1)) call("cuStreamCreate", &stream, 1U);
    call("cuEventCreate", &event_, 2U);
    // NCCL connects at a pair's first message, which blocks the host until both ranks are there.
    JobRank::settle(nccl, call("ncclAlltoAll", self.input, self.output, size_t{1}, kUint8, nccl, self.stream));
    self.wait();
  }

  void leave() const {
    succeed(braidCommDestroy(braid_));
    for (CUstream_st* stream : std::span(streams_).subspan(1)) call("cuStreamDestroy_v2", stream);
    call("cuEventDestroy_v2", event_);
  }

  // Returns a digest of this rank's buffers.
  uint64_t run(uint64_t seed) {
    const Program program(seed, ranks_);
    random_ = fabric::Random(seed * 64 + self_.rank + 1);
    auto memory = program.initial(seed);
    for (int i = 0; i < Program::kBuffers; ++i) self_.put(buffer(i), memory[self_.rank][i]);
    std::array<void*, 2> registrations{};
    if (program.isRegistered) {
      call("ncclCommRegister", nccl_, self_.input, kCheckBufferBytes, &registrations[0]);
      call("ncclCommRegister", nccl_, self_.output, kCheckBufferBytes, &registrations[1]);
    }
    issueAndAwait(program);
    for (void* registration : registrations) {
      if (program.isRegistered) call("ncclCommDeregister", nccl_, registration);
    }

    program.applyTo(memory);
    uint64_t digest = 0;
    for (int i = 0; i < Program::kBuffers; ++i) {
      const Bytes found = self_.get(buffer(i), program.bufferBytes());
      require(found == memory[self_.rank][i], text("buffer {} is wrong after program {} at {} ranks", i, seed, ranks_));
      digest = digest * 31 + fingerprint({reinterpret_cast<const char*>(found.data()), found.size()});
    }
    return digest;
  }

 private:
  uint8_t* buffer(int number) const {
    return (number % 2 == 0 ? self_.input : self_.output) + number / 2 * (kCheckBufferBytes / 2);
  }
  CUstream_st* anyStream() { return streams_[random_.below(streams_.size())]; }

  void issueAndAwait(const Program& program) {
    const std::span<const ProgramStep> steps = program.steps;
    const std::span repeated = steps.subspan(program.repeatedFrom, program.repeatedTo - program.repeatedFrom);
    issue(program, steps.first(program.repeatedFrom));
    // With GPUDirect, NCCL registers a graph's buffers, and so all ranks must capture or none.
    const bool captures = program.hasGraph && (!random_.oneIn(3) || !variable("SIMVERBS_GPU").empty());
    void* const graph = captures ? capture([&] { issue(program, repeated); }) : nullptr;
    void* runnable = nullptr;
    if (captures) call("cuGraphInstantiateWithFlags", &runnable, graph, 0ULL);
    for (size_t i = 0; i < program.repeats; ++i) {
      captures ? static_cast<void>(call("cuGraphLaunch", runnable, anyStream())) : issue(program, repeated);
    }
    issue(program, steps.subspan(program.repeatedTo));
    for (CUstream_st* stream : streams_) call("cuStreamSynchronize", stream);
    if (!captures) return;
    call("cuGraphExecDestroy", runnable);
    call("cuGraphDestroy", graph);
  }

  // Each stream is a branch.
  void* capture(const auto& work) {
    constexpr int kThisThread = 1;
    const auto follow = [&](CUstream_st* stream, CUstream_st* other) {
      call("cuEventRecord", event_, other);
      call("cuStreamWaitEvent", stream, event_, 0U);
    };
    call("cuStreamBeginCapture_v2", self_.stream, kThisThread);
    for (CUstream_st* branch : std::span(streams_).subspan(1)) follow(branch, self_.stream);
    work();
    for (CUstream_st* branch : std::span(streams_).subspan(1)) follow(self_.stream, branch);
    void* graph = nullptr;
    call("cuStreamEndCapture", self_.stream, &graph);
    return graph;
  }

  void issue(const Program& program, std::span<const ProgramStep> steps) {
    for (const ProgramStep& step : steps) {
      if (random_.oneIn(8)) std::this_thread::sleep_for(std::chrono::microseconds(random_.below(2000)));
      const bool isGrouped = step.size() > 1 || random_.oneIn(4);
      if (isGrouped) call("ncclGroupStart");
      for (const ProgramOperation& operation : step) issue(program, operation);
      if (isGrouped) JobRank::settle(nccl_, call("ncclGroupEnd"));
    }
  }

  void issue(const Program& program, const ProgramOperation& operation) {
    const uint8_t* const input = buffer(operation.input);
    uint8_t* const output = buffer(operation.output);
    if (operation.kind == ProgramOperation::kAllReduce) {
      JobRank::settle(nccl_, call("ncclAllReduce", input, output, operation.bytes, kUint8, 0, nccl_, anyStream()));
    } else if (braid_ != nullptr && operation.kind == ProgramOperation::kEven) {
      succeed(braidAllToAll(input, output, operation.bytes, kUint8, braid_, anyStream()));
    } else if (braid_ != nullptr && operation.kind == ProgramOperation::kUneven) {
      issueUneven(operation, operation.knowsLargest ? program.largest : 0);
    } else if (operation.kind == ProgramOperation::kEven && (operation.bytes == 0 || random_.oneIn(2))) {
      const char* const name = std::array{"ncclAlltoAll", "ncclAlltoAllConfig", "linkedAlltoAll"}[random_.below(3)];
      call(functionNamed(name) != nullptr ? name : "ncclAlltoAll", input, output, operation.bytes, kUint8, nccl_,
           anyStream(), nullptr);
    } else {
      issueMessages(operation);
    }
  }

  void issueUneven(const ProgramOperation& operation, size_t largest) {
    std::vector<size_t> sent, sendAt, received, receiveAt;
    for (const ProgramBlock& block : operation.blocks) {
      if (block.source == self_.rank) sent.push_back(block.bytes), sendAt.push_back(block.from);
      if (block.target == self_.rank) received.push_back(block.bytes), receiveAt.push_back(block.to);
    }
    succeed(braidAllToAllV(buffer(operation.input), sent.data(), sendAt.data(), buffer(operation.output),
                           received.data(), receiveAt.data(), largest, kUint8, braid_, anyStream()));
  }

  // In one group, or one at a time in an order that all ranks have.
  void issueMessages(const ProgramOperation& operation) {
    const bool isGrouped = operation.kind != ProgramOperation::kSparse || !random_.oneIn(3);
    CUstream_st* const usual = random_.oneIn(5) ? nullptr : anyStream();
    const auto stream = [&] { return usual != nullptr ? usual : anyStream(); };
    if (isGrouped) call("ncclGroupStart");
    for (const auto& [source, target, from, to, bytes] : operation.blocks) {
      if (source == target) call("ncclGroupStart");
      if (source == self_.rank) {
        JobRank::settle(nccl_,
                        call("ncclSend", buffer(operation.input) + from, bytes, kUint8, target, nccl_, stream()));
      }
      if (target == self_.rank) {
        JobRank::settle(nccl_, call("ncclRecv", buffer(operation.output) + to, bytes, kUint8, source, nccl_, stream()));
      }
      if (source == target) JobRank::settle(nccl_, call("ncclGroupEnd"));
    }
    if (isGrouped) JobRank::settle(nccl_, call("ncclGroupEnd"));
  }

  JobRank& self_;
  ncclComm* nccl_;
  braidComm_t braid_ = nullptr;
  int ranks_ = 0;
  std::array<CUstream_st*, 3> streams_;
  void* event_ = nullptr;
  fabric::Random random_{0};
};

}  // namespace

std::string runRandomPrograms(JobRank& self, uint64_t firstSeed, uint64_t count, bool usesApi) {
  const bool blocks = variable("JOB_NON_BLOCKING").empty();
  ncclComm* const world = self.join(blocks);
  const int fewest = blocks ? 2 : self.ranks;
  uint64_t digest = 0;
  for (int ranks = fewest; ranks <= self.ranks; ++ranks) {
    ncclComm* const nccl = ranks == self.ranks ? world : self.split(world, ranks);
    if (nccl == nullptr) continue;
    ProgramRunner runner(self, nccl, usesApi);
    for (uint64_t i = ranks - fewest; i < count; i += self.ranks - fewest + 1) digest += runner.run(firstSeed + i);
    runner.leave();
    call("ncclCommDestroy", nccl);
  }
  return text(R"({{"programs": {}, "digest": "{:016x}"}})", count, digest);
}

}  // namespace braid::job
