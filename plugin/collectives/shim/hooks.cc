// NCCL's functions, as the program calls them. The shim exports them, and libbraid.so binds the program to them.
#include "collectives/shim/hooks.h"

#include <map>

#include "collectives/runtime/group.h"
#include "collectives/shim/comm_table.h"
#include "common/text.h"
#include "nccl/common.h"

namespace braid::collective {

struct UniqueId {
  std::array<char, 128> bytes;
};

namespace {

// An ncclCollConfig_t, whose other fields steer NCCL's own kernels.
struct CallConfig {
  bool isValid() const { return magic == 0xcafebeef; }
  cu::Event eventAtLaunch() const { return size >= sizeof *this ? launchCompletionEvent : nullptr; }

  size_t size;
  unsigned magic;
  std::array<std::byte, 52> others;
  cu::Event launchCompletionEvent;
};
static_assert(offsetof(CallConfig, launchCompletionEvent) == 64);

// No exception may reach the program.
int guardedCall(const char* function, const auto& call) noexcept {
  try {
    return call();
  } catch (const std::exception& error) {
    libraryLog().warn("{}: {}", function, error.what());
    return ncclResultOf(error);
  }
}

int inGroup(const char* function, const auto& add) {
  NcclGroup& group = NcclGroup::ofThread();
  if (const int result = group.start(); result != ncclSuccess) return result;
  const int result = guardedCall(function, [&] { return add(group); });
  const int ending = guardedCall(function, [&] { return group.end(); });
  return result != ncclSuccess ? result : ending;
}

// An operation that stays NCCL's, in its place among Braid's.
template <typename... Arguments>
int forwardInOrder(NcclFunction& real, ncclComm* comm, cu::Stream stream, Arguments... arguments) {
  const std::shared_ptr<CommState> commState = CommTable::get().find(comm).commState;
  const auto add = [&](NcclGroup& group) {
    if (commState) group.noteOperation(commState, stream);
    const int result = real(arguments...);
    group.noteResult(result);
    return result;
  };
  return commState ? inGroup(real.name(), add) : add(NcclGroup::ofThread());
}

// The offload engine, if a message of this size goes by it. A bad argument is NCCL's to report.
class MessagePath {
 public:
  MessagePath(ncclComm* comm, size_t count, int type, bool hasBuffers) : router_(CommTable::get().find(comm).router) {
    const std::optional<Type> known = typeNumbered(type);
    if (!router_ || !known || (count > 0 && !hasBuffers) || __builtin_mul_overflow(count, sizeOf(*known), &bytes))
      return;
    engine_ = router_->engineFor(bytes);
  }

  bool isOffloaded() const { return engine_ != nullptr; }
  int ranks() const { return commState().nccl().ranks(); }
  CommState& commState() const { return router_->commState(); }

  void add(NcclGroup& group, bool sends, int peer, const void* data, cu::Stream stream) const {
    const P2pMessage message{sends, peer, static_cast<std::byte*>(const_cast<void*>(data)), bytes};
    group.offload({router_, &commState()}, *engine_, stream, message);
  }

  size_t bytes = 0;

 private:
  std::shared_ptr<Router> router_;
  GpuOffload* engine_ = nullptr;
};

int transfer(NcclFunction& real, bool sends, const void* data, size_t count, int type, int peer, ncclComm* comm,
             cu::Stream stream) {
  const MessagePath route(comm, count, type, data != nullptr);
  if (!route.isOffloaded() || peer < 0 || peer >= route.ranks()) {
    return forwardInOrder(real, comm, stream, data, count, type, peer, comm, stream);
  }
  return inGroup(real.name(), [&](NcclGroup& group) {
    route.add(group, sends, peer, data, stream);
    return ncclSuccess;
  });
}

// It is a send and a receive for each rank, which is how other ranks may have written it. NCCL skips an empty one.
int allToAll(NcclFunction& real, const void* input, void* output, size_t count, int type, ncclComm* comm,
             cu::Stream stream, const CallConfig* config) {
  const MessagePath route(comm, count, type, input != nullptr && output != nullptr);
  if (!route.isOffloaded() || count == 0 || (config != nullptr && !config->isValid())) {
    return forwardInOrder(real, comm, stream, input, output, count, type, comm, stream, config);
  }
  return inGroup(real.name(), [&](NcclGroup& group) {
    for (int peer = 0; peer < route.ranks(); ++peer) {
      route.add(group, true, peer, static_cast<const std::byte*>(input) + peer * route.bytes, stream);
      route.add(group, false, peer, static_cast<std::byte*>(output) + peer * route.bytes, stream);
    }
    if (config != nullptr) group.recordAtLaunch(route.commState(), config->eventAtLaunch());
    return ncclSuccess;
  });
}

// Its ranks agree on a router here, since this is the one call that all are sure to make. The ranks of a non-blocking
// communicator must not wait for each other, so it gets none.
int admit(const char* function, int result, const std::optional<CommOrigin>& origin, int gpu,
          std::function<ncclComm*()> made, const std::shared_ptr<PendingChild>& pending = nullptr) {
  NcclGroup::ofThread().noteResult(result);
  if (result != ncclSuccess || !CommTable::get().routes() || !origin || !origin->isBlocking) return result;
  const auto open = [made = std::move(made), origin = *origin, pending] {
    ncclComm* const comm = made();
    if (comm == nullptr) return;
    CommTable::get().admit(comm, origin);
    const auto openRouter = [comm] { CommTable::get().setRouter(comm, Router::open(comm, Environment::ofProcess())); };
    pending ? pending->awaitRanks(comm, origin.sharesWithParent, openRouter) : openRouter();
  };
  return guardedCall(function, [&] {
    NcclGroup::ofThread().afterwards(gpu, origin->name, open);
    return ncclSuccess;
  });
}

// NCCL stores these at once, even in a group, and the caller may use that place again.
int admitNew(const char* function, int result, ncclComm** place, const UniqueId* id, const void* config) {
  if (result != ncclSuccess) return admit(function, result, std::nullopt, 0, nullptr);
  const bool needsGpu = CommTable::get().routes() && NcclGroup::ofThread().isOpen();
  return guardedCall(function, [&] {
    return admit(function, result, CommOrigin::ofRoot({id->bytes.data(), id->bytes.size()}, config),
                 needsGpu ? Cuda::get().currentGpu() : 0, [comm = *place] { return comm; });
  });
}

// The child of a non-blocking communicator may appear at any time, so that ranks could differ in having seen it.
int makeChild(const char* function, ncclComm* parent, ncclComm** child, const std::function<int()>& make,
              const std::function<CommOrigin(CommOrigin&)>& descend) {
  static NcclFunction gpuOf("ncclCommCuDevice");
  const std::shared_ptr<PendingChild> pending = CommTable::get().expectChild(parent);
  const int result = make();
  int gpu = 0;
  std::optional<CommOrigin> origin = result == ncclSuccess ? CommTable::get().childOf(parent, descend) : std::nullopt;
  if (origin && gpuOf(parent, &gpu) != ncclSuccess) origin.reset();
  return admit(
      function, result, origin, gpu, [child] { return *child; }, pending);
}

// For the calls after which none of a communicator's kernels runs.
int awaitBraidsPart(const char* function, int result, ncclComm* comm) {
  const std::shared_ptr<CommState> commState = CommTable::get().find(comm).commState;
  if (result != ncclSuccess || !commState) return result;
  return guardedCall(function, [&] {
    NcclGroup::ofThread().afterwards(commState->nccl().device(), NcclGroup::kLast,
                                     [commState] { commState->awaitAll(); });
    return ncclSuccess;
  });
}

// Before NCCL's own, which waits for kernels that may stand behind Braid's.
void abortBraidsPart(ncclComm* comm) {
  CommTable::get().interruptChildren(comm, /*parentIsAborted=*/false);
  if (const std::shared_ptr<CommState> commState = CommTable::get().find(comm).commState) commState->abort();
}

// Braid's part goes after NCCL's, which ends the kernels that it would wait for.
int releaseComm(NcclFunction& real, ncclComm* comm) {
  const std::shared_ptr<void> going = CommTable::get().take(comm);
  NcclGroup::ofThread().keep(going);
  return real(comm);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int ncclGroupStart() { return NcclGroup::ofThread().start(); }
int ncclGroupEnd() {
  return guardedCall(__func__, [] { return NcclGroup::ofThread().end(); });
}
int ncclGroupSimulateEnd(void* estimate) { return NcclGroup::ofThread().simulateEnd(estimate); }

int ncclSend(const void* data, size_t count, int type, int peer, ncclComm* comm, cu::Stream stream) {
  static NcclFunction real("ncclSend");
  return transfer(real, true, data, count, type, peer, comm, stream);
}

int ncclRecv(void* data, size_t count, int type, int peer, ncclComm* comm, cu::Stream stream) {
  static NcclFunction real("ncclRecv");
  return transfer(real, false, data, count, type, peer, comm, stream);
}

int ncclAlltoAll(const void* input, void* output, size_t count, int type, ncclComm* comm, cu::Stream stream) {
  static NcclFunction real("ncclAlltoAll");
  return allToAll(real, input, output, count, type, comm, stream, nullptr);
}

int ncclAlltoAllConfig(const void* input, void* output, size_t count, int type, ncclComm* comm, cu::Stream stream,
                       const void* config) {
  static NcclFunction real("ncclAlltoAllConfig");
  return allToAll(real, input, output, count, type, comm, stream, static_cast<const CallConfig*>(config));
}

// All other operations on a stream: the name, the parameters before the communicator, and those as arguments.
// clang-format off
#define BRAID_BUFFERS const void* input, void* output, size_t count, int type
#define BRAID_COLLECTIVES(X) \
  X(ncclAllGather, (BRAID_BUFFERS), (input, output, count, type)) \
  X(ncclAllReduce, (BRAID_BUFFERS, int op), (input, output, count, type, op)) \
  X(ncclReduceScatter, (BRAID_BUFFERS, int op), (input, output, count, type, op)) \
  X(ncclBroadcast, (BRAID_BUFFERS, int root), (input, output, count, type, root)) \
  X(ncclGather, (BRAID_BUFFERS, int root), (input, output, count, type, root)) \
  X(ncclScatter, (BRAID_BUFFERS, int root), (input, output, count, type, root)) \
  X(ncclReduce, (BRAID_BUFFERS, int op, int root), (input, output, count, type, op, root))
#define BRAID_OPERATIONS(X) \
  BRAID_COLLECTIVES(X) \
  X(ncclBcast, (void* data, size_t count, int type, int root), (data, count, type, root)) \
  X(ncclSignal, (int peer, int index, int context, unsigned flags), (peer, index, context, flags)) \
  X(ncclWaitSignal, (int count, void* signals), (count, signals)) \
  X(ncclPutSignal, \
    (const void* data, size_t count, int type, int peer, void* window, size_t offset, int index, int context, unsigned flags), \
    (data, count, type, peer, window, offset, index, context, flags))

#define BRAID_LIST(...) __VA_ARGS__
#define BRAID_DEFINE(name, parameters, arguments) \
  int name(BRAID_LIST parameters, ncclComm* comm, cu::Stream stream) { \
    static NcclFunction real(#name); \
    return forwardInOrder(real, comm, stream, BRAID_LIST arguments, comm, stream); \
  }
#define BRAID_DEFINE_WITH_CONFIG(name, parameters, arguments) \
  int name##Config(BRAID_LIST parameters, ncclComm* comm, cu::Stream stream, const void* config) { \
    static NcclFunction real(#name "Config"); \
    return forwardInOrder(real, comm, stream, BRAID_LIST arguments, comm, stream, config); \
  }
BRAID_OPERATIONS(BRAID_DEFINE)
BRAID_COLLECTIVES(BRAID_DEFINE_WITH_CONFIG)
// clang-format on

int ncclCommInitRank(ncclComm** comm, int ranks, UniqueId id, int rank) {
  static NcclFunction real("ncclCommInitRank");
  return admitNew(__func__, real(comm, ranks, id, rank), comm, &id, nullptr);
}

int ncclCommInitRankConfig(ncclComm** comm, int ranks, UniqueId id, int rank, void* config) {
  static NcclFunction real("ncclCommInitRankConfig");
  return admitNew(__func__, real(comm, ranks, id, rank, config), comm, &id, config);
}

int ncclCommInitRankScalable(ncclComm** comm, int ranks, int rank, int idCount, UniqueId* ids, void* config) {
  static NcclFunction real("ncclCommInitRankScalable");
  return admitNew(__func__, real(comm, ranks, rank, idCount, ids, config), comm, ids, config);
}

int ncclCommInitAll(ncclComm** comms, int count, const int* gpus) {
  static NcclFunction real("ncclCommInitAll");
  const int result = real(comms, count, gpus);
  if (result != ncclSuccess) return result;
  return inGroup(real.name(), [&](NcclGroup& /*group*/) {
    for (int i = 0; i < count; ++i) {
      const CommOrigin origin = CommOrigin::ofRoot(text("{}", static_cast<void*>(comms[0])), nullptr);
      admit(real.name(), result, origin, i, [comm = comms[i]] { return comm; });
    }
    return ncclSuccess;
  });
}

int ncclCommSplit(ncclComm* parent, int colour, int key, ncclComm** child, void* config) {
  static NcclFunction real("ncclCommSplit");
  const auto split = [&] { return real(parent, colour, key, child, config); };
  return makeChild(__func__, parent, child, split, [&](CommOrigin& origin) { return origin.ofSplit(config); });
}

int ncclCommShrink(ncclComm* parent, int* excluded, int count, ncclComm** child, void* config, int flags) {
  constexpr int kAbortFirst = 1;
  static NcclFunction real("ncclCommShrink");
  const bool aborts = (flags & kAbortFirst) != 0;
  if (aborts) abortBraidsPart(parent);
  const auto shrink = [&] {
    const int result = real(parent, excluded, count, child, config, flags);
    return aborts ? awaitBraidsPart(real.name(), result, parent) : result;
  };
  return makeChild(__func__, parent, child, shrink,
                   [&](const CommOrigin& origin) { return origin.ofShrink(config, aborts); });
}

int ncclCommGetAsyncError(ncclComm* comm, int* state) {
  static NcclFunction real("ncclCommGetAsyncError");
  const std::shared_ptr<CommState> commState = CommTable::get().find(comm).commState;
  return commState ? guardedCall(__func__, [&] { return commState->asyncError(state); }) : real(comm, state);
}

int ncclCommRevoke(ncclComm* comm, int flags) {
  static NcclFunction real("ncclCommRevoke");
  if (flags == 0) abortBraidsPart(comm);  // NCCL refuses any other
  return awaitBraidsPart(__func__, real(comm, flags), comm);
}

int ncclCommFinalize(ncclComm* comm) {
  static NcclFunction real("ncclCommFinalize");
  return awaitBraidsPart(__func__, real(comm), comm);
}

int ncclCommAbort(ncclComm* comm) {
  static NcclFunction real("ncclCommAbort");
  CommTable::get().interruptChildren(comm, /*parentIsAborted=*/true);
  CommTable::get().abortWithSharers(comm);
  return releaseComm(real, comm);
}

int ncclCommDestroy(ncclComm* comm) {
  static NcclFunction real("ncclCommDestroy");
  return releaseComm(real, comm);
}

}  // extern "C"
#pragma GCC visibility pop

void* hookFor(std::string_view name) {
  // clang-format off
#define BRAID_ENTRY(name, ...) {#name, reinterpret_cast<void*>(name)},
#define BRAID_ENTRY_WITH_CONFIG(name, ...) BRAID_ENTRY(name##Config)
  static const auto* const kHooks = new std::map<std::string_view, void*>{
      BRAID_OPERATIONS(BRAID_ENTRY) BRAID_COLLECTIVES(BRAID_ENTRY_WITH_CONFIG)
      BRAID_ENTRY(ncclGroupStart) BRAID_ENTRY(ncclGroupEnd) BRAID_ENTRY(ncclGroupSimulateEnd)
      BRAID_ENTRY(ncclSend) BRAID_ENTRY(ncclRecv) BRAID_ENTRY(ncclAlltoAll) BRAID_ENTRY(ncclAlltoAllConfig)
      BRAID_ENTRY(ncclCommInitRank) BRAID_ENTRY(ncclCommInitRankConfig) BRAID_ENTRY(ncclCommInitRankScalable)
      BRAID_ENTRY(ncclCommInitAll) BRAID_ENTRY(ncclCommSplit) BRAID_ENTRY(ncclCommShrink)
      BRAID_ENTRY(ncclCommGetAsyncError) BRAID_ENTRY(ncclCommRevoke) BRAID_ENTRY(ncclCommAbort)
      BRAID_ENTRY(ncclCommFinalize) BRAID_ENTRY(ncclCommDestroy)};
  // clang-format on
  const auto found = kHooks->find(name);
  return found != kHooks->end() ? found->second : nullptr;
}

}  // namespace braid::collective
