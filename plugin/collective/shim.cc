// libbraid-shim.so: preloaded, it sends ncclAlltoAll through the selector. It watches a few other calls of NCCL's, and
// forwards them unchanged.
#include <atomic>
#include <cstdlib>
#include <utility>

#include "collective/library_log.h"
#include "collective/roster.h"
#include "gpu/context.h"
#include "nccl/common.h"

using namespace braid;
using namespace braid::collective;

namespace {

// How an ncclConfig_t begins.
struct Config {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;  // INT_MIN if the caller has not set it
};

struct UniqueId {
  std::array<char, 128> bytes;
};

// NCCL's groups belong to threads. It does what a group asks for when the outermost ends.
struct Group {
  int depth = 0;
  std::vector<ncclComm**> arriving;
  std::vector<std::shared_ptr<Roster::Entry>> leaving;
};

thread_local Group group;

Roster& roster() {
  static auto* const kRoster = new Roster;  // never destroyed: at exit, CUDA may be gone
  return *kRoster;
}

// Calls NCCL's own function. Each caller has its own `cache`.
template <typename... Arguments>
int forward(std::atomic<void*>& cache, const char* name, Arguments... arguments) {
  if (cache == nullptr) cache = findNcclFunction(name);
  if (cache != nullptr) return reinterpret_cast<int (*)(Arguments...)>(cache.load())(arguments...);
  libraryLog().warnOnce(text("the program calls {}, which its NCCL lacks; use a newer NCCL", name));
  return ncclInvalidUsage;
}

bool isBlocking(const Config* config) {
  // NCCL lets this overrule the configuration, and has by now filled it from nccl.conf.
  const char* const forced = std::getenv("NCCL_COMM_BLOCKING");
  if (forced != nullptr && *forced != '\0' && std::strtoll(forced, nullptr, 0) == 0) return false;
  return config == nullptr || config->blocking != 0;
}

int noteArrival(int result, ncclComm** comm, const Config* config) {
  if (result != ncclSuccess || comm == nullptr || !isBlocking(config)) return result;
  if (group.depth > 0) {
    group.arriving.push_back(comm);
  } else {
    roster().admit(*comm);
  }
  return result;
}

// The child of a non-blocking communicator may appear at any time, so that ranks could differ in having seen it.
int noteChild(int result, ncclComm* parent, ncclComm** child, const Config* config) {
  return roster().find(parent) != nullptr ? noteArrival(result, child, config) : result;
}

int noteEndOfGroup(int result) {
  if (group.depth == 0 || --group.depth > 0) return result;
  const Group ended = std::exchange(group, {});
  if (result != ncclSuccess) return result;
  for (ncclComm** comm : ended.arriving) roster().admit(*comm);
  return result;
}

// Braid's part goes after NCCL's, which ends the kernels that it would wait for.
int dismiss(std::atomic<void*>& cache, const char* name, ncclComm* comm) {
  const std::shared_ptr<Roster::Entry> entry = roster().take(comm);
  if (group.depth > 0) group.leaving.push_back(entry);
  return forward(cache, name, comm);
}

bool isCapturing(ncclComm* comm, cu::Stream stream) {
  const Cuda& cuda = Cuda::get();
  const PrimaryContext context(cuda, NcclCalls(comm).device());
  const gpu::InContext inContext(cuda, context.get());
  return cuda.captureOf(stream).graph != nullptr;
}

enum class Obstacle { kNone, kGroup, kNonBlocking, kCapture };

Obstacle obstacleTo(const Roster::Entry* entry, ncclComm* comm, cu::Stream stream) {
  if (group.depth > 0) return Obstacle::kGroup;
  if (entry == nullptr) return Obstacle::kNonBlocking;
  // The ranks first meet with a wait on the host, which has no place in a graph.
  return entry->communicator == nullptr && isCapturing(comm, stream) ? Obstacle::kCapture : Obstacle::kNone;
}

void logOnce(Obstacle obstacle) {
  constexpr std::array<std::string_view, 4> kReasons{"", "it is inside ncclGroupStart",
                                                     "its communicator is not a blocking one",
                                                     "it is being captured, and none has run on its communicator yet"};
  static std::array<std::atomic<bool>, kReasons.size()> logged;
  const auto index = static_cast<size_t>(obstacle);
  if (!logged[index].exchange(true)) libraryLog().info("all-to-all: nccl, since {}", kReasons[index]);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int ncclAlltoAll(const void* input, void* output, size_t count, int type, ncclComm* comm, cu::Stream stream) try {
  static std::atomic<void*> real;
  const std::shared_ptr<Roster::Entry> entry = roster().find(comm);
  const Obstacle obstacle = obstacleTo(entry.get(), comm, stream);
  const std::optional<Type> known = typeNumbered(type);
  if (obstacle != Obstacle::kNone) logOnce(obstacle);
  if (obstacle != Obstacle::kNone || !known || count == 0 || input == nullptr || output == nullptr) {
    return forward(real, __func__, input, output, count, type, comm, stream);
  }
  if (!entry->communicator) {
    entry->communicator = std::make_unique<Communicator>(comm, Environment::ofProcess(), entry->aborted);
  }
  const Operands operands{static_cast<const std::byte*>(input), static_cast<std::byte*>(output), count, *known};
  entry->communicator->allToAll(operands, stream);
  return ncclSuccess;
} catch (const std::exception& error) {
  libraryLog().warn("ncclAlltoAll: {}", error.what());
  return ncclResultOf(error);
}

int ncclGroupStart() {
  static std::atomic<void*> real;
  const int result = forward(real, __func__);
  if (result == ncclSuccess) ++group.depth;
  return result;
}

int ncclGroupEnd() {
  static std::atomic<void*> real;
  return noteEndOfGroup(forward(real, __func__));
}

int ncclGroupSimulateEnd(void* information) {
  static std::atomic<void*> real;
  return noteEndOfGroup(forward(real, __func__, information));
}

int ncclCommInitRank(ncclComm** comm, int ranks, UniqueId id, int rank) {
  static std::atomic<void*> real;
  return noteArrival(forward(real, __func__, comm, ranks, id, rank), comm, nullptr);
}

int ncclCommInitRankConfig(ncclComm** comm, int ranks, UniqueId id, int rank, Config* config) {
  static std::atomic<void*> real;
  return noteArrival(forward(real, __func__, comm, ranks, id, rank, config), comm, config);
}

int ncclCommInitRankScalable(ncclComm** comm, int ranks, int rank, int idCount, UniqueId* ids, Config* config) {
  static std::atomic<void*> real;
  return noteArrival(forward(real, __func__, comm, ranks, rank, idCount, ids, config), comm, config);
}

int ncclCommInitAll(ncclComm** comms, int count, const int* devices) {
  static std::atomic<void*> real;
  const int result = forward(real, __func__, comms, count, devices);
  for (int i = 0; comms != nullptr && i < count; ++i) noteArrival(result, comms + i, nullptr);
  return result;
}

int ncclCommSplit(ncclComm* parent, int colour, int key, ncclComm** child, Config* config) {
  static std::atomic<void*> real;
  return noteChild(forward(real, __func__, parent, colour, key, child, config), parent, child, config);
}

int ncclCommShrink(ncclComm* parent, int* excluded, int count, ncclComm** child, Config* config, int flags) {
  static std::atomic<void*> real;
  return noteChild(forward(real, __func__, parent, excluded, count, child, config, flags), parent, child, config);
}

int ncclCommDestroy(ncclComm* comm) {
  static std::atomic<void*> real;
  return dismiss(real, __func__, comm);
}

int ncclCommAbort(ncclComm* comm) {
  static std::atomic<void*> real;
  if (const std::shared_ptr<Roster::Entry> entry = roster().find(comm)) entry->aborted = true;
  return dismiss(real, __func__, comm);
}

}  // extern "C"
#pragma GCC visibility pop
