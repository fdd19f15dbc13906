// Stands in for libnccl among ranks that are threads, with the habits that Braid must live with. It holds a group's
// work back until the outermost ends, and a non-blocking communicator's until it is asked. It runs a communicator's
// work in order on any streams, and refuses a large message between a registered buffer and another.
#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "fakecuda_streams.h"

namespace fakenccl {
namespace {

using namespace fakecuda;

constexpr int kInvalidArgument = 4;
constexpr int kInvalidUsage = 5;
constexpr int kInProgress = 7;
constexpr size_t kChunkBytes = 1 << 16;

struct FakeComm {
  std::string world;
  int rank;
  int ranks;
  bool blocking = true;
  int gpu = 0;
  int splits = 0;
  std::atomic<bool> aborted{false};
  FakeEvent order;
  std::vector<std::function<void()>> unfinished;
  std::list<std::string_view> registered;
};

struct FakeUniqueId {
  std::array<char, 128> bytes;
};

struct FakeConfig {
  size_t size;
  unsigned magic, version;
  int blocking;
};

struct FakeTransfer {
  bool sends;
  char* data;
  size_t bytes;
  int peer;
  bool isRegistered = false;
  bool sums = false;
};

struct QueuedMessage {
  std::string bytes;
  bool isRegistered;
};

// One communicator's share of a group.
struct GroupedWork {
  std::vector<FakeStream*> streams;
  std::vector<std::vector<FakeTransfer>> collectives;
  std::vector<FakeTransfer> messages;
};

thread_local int depth = 0;
// All ranks launch a group's communicators in one order.
struct ByWorld {
  bool operator()(const FakeComm* a, const FakeComm* b) const {
    return std::tie(a->world, a->rank) < std::tie(b->world, b->rank);
  }
};

thread_local std::map<FakeComm*, GroupedWork, ByWorld> group;
thread_local int operations = 0;
std::atomic<unsigned long long> worlds;
std::mutex mutex;
std::condition_variable posted;
std::map<std::tuple<std::string, bool, int, int>, std::deque<QueuedMessage>> wires;

void deliver(const FakeComm& comm, bool isCollective, const std::vector<FakeTransfer>& transfers) {
  std::unique_lock lock(mutex);
  for (const FakeTransfer& one : transfers) {
    if (!one.sends) continue;
    wires[{comm.world, isCollective, comm.rank, one.peer}].push_back(
        {{one.data, one.data + one.bytes}, one.isRegistered});
  }
  posted.notify_all();
  for (const FakeTransfer& one : transfers) {
    if (one.sends) continue;
    std::deque<QueuedMessage>& wire = wires[{comm.world, isCollective, one.peer, comm.rank}];
    const auto deadline = std::chrono::system_clock::now() + std::chrono::seconds(50);
    require(posted.wait_until(lock, deadline, [&] { return !wire.empty() || comm.aborted; }), "a receive hangs");
    if (comm.aborted) return;
    const auto& [bytes, isRegistered] = wire.front();
    require(bytes.size() == one.bytes, "a message has the wrong size");
    require(one.bytes <= kChunkBytes || one.peer == comm.rank || isRegistered == one.isRegistered,
            "only one end of a message is registered");
    for (size_t i = 0; one.sums && i < one.bytes; ++i) one.data[i] = static_cast<char>(one.data[i] + bytes[i]);
    if (!one.sums) bytes.copy(one.data, one.bytes);
    wire.pop_front();
  }
}

void launch(FakeComm* comm, const GroupedWork& batch) {
  FakeStream* const first = batch.streams.front();
  for (FakeStream* other : batch.streams) join(first, other);
  issue(first, [comm, batch](FakeStream* on) {
    comm->order.makeWait(on);
    enqueueKernel(on, [comm, batch] {
      for (const std::vector<FakeTransfer>& collective : batch.collectives) deliver(*comm, true, collective);
      deliver(*comm, false, batch.messages);
    });
    comm->order.record(on);
  });
  for (FakeStream* other : batch.streams) join(other, first);
}

int endGroup() {
  require(depth > 0, "no group is open");
  if (--depth > 0) return 0;
  int result = 0;
  for (const auto& [comm, batch] : std::exchange(group, {})) {
    require(comm->unfinished.empty(), "a communicator is used while a call is in progress");
    if (comm->blocking) {
      launch(comm, batch);
    } else {
      comm->unfinished.emplace_back([comm = comm, batch = batch] { launch(comm, batch); });
      result = kInProgress;
    }
  }
  return result;
}

int post(FakeComm* comm, FakeStream* stream, bool isCollective, const std::vector<FakeTransfer>& transfers) {
  if (comm->aborted) return kInvalidUsage;
  if (transfers.front().peer < 0 || transfers.front().peer >= comm->ranks) return kInvalidArgument;
  ++operations;
  ++depth;
  GroupedWork& batch = group[comm];
  if (std::ranges::count(batch.streams, stream) == 0) batch.streams.push_back(stream);
  if (isCollective) batch.collectives.push_back(transfers);
  if (!isCollective) batch.messages.insert(batch.messages.end(), transfers.begin(), transfers.end());
  return endGroup();
}

size_t bytesOf(size_t count, int type) { return count * std::array{1, 1, 4, 4, 8, 8, 2, 4, 8, 2}.at(type); }

bool isRegistered(const FakeComm* comm, const char* data) {
  return std::ranges::any_of(comm->registered, [&](std::string_view range) {
    return !std::less<const char*>()(data, range.begin()) && std::less<const char*>()(data, range.end());
  });
}

std::vector<FakeTransfer> withAll(const FakeComm* comm, char* input, size_t inputStride, char* output,
                                  size_t outputStride, size_t bytes, bool areRegistered = false) {
  std::vector<FakeTransfer> transfers;
  for (int peer = 0; peer < comm->ranks; ++peer) {
    transfers.push_back({true, input + peer * inputStride, bytes, peer, areRegistered});
    transfers.push_back(
        {false, output + peer * outputStride, bytes, peer, areRegistered, outputStride == 0 && peer > 0});
  }
  return transfers;
}

void abortWork(FakeComm* comm) {
  {
    const std::lock_guard lock(mutex);
    comm->aborted = true;
  }
  posted.notify_all();
  comm->order.await();
}

FakeComm* childOf(FakeComm* parent, int ranks) {
  return new FakeComm{parent->world + "/" + std::to_string(parent->splits), parent->rank, ranks};
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int /*result*/) { return "an error"; }
int ncclGetVersion(int* version) { return *version = 23207, 0; }
int ncclCommUserRank(FakeComm* comm, int* rank) { return *rank = comm->rank, 0; }
int ncclCommCount(FakeComm* comm, int* ranks) { return *ranks = comm->ranks, 0; }
int ncclCommCuDevice(FakeComm* comm, int* gpu) { return *gpu = comm->gpu, 0; }
int ncclGroupStart() { return ++depth, 0; }
int ncclGroupEnd() { return endGroup(); }
// For tests: how many sends, receives and collectives this thread has called.
int fakeOperations(int* count) { return *count = operations, 0; }

int ncclGetUniqueId(FakeUniqueId* id) {
  *id = {};
  std::to_string(++worlds).copy(id->bytes.data(), id->bytes.size());
  return 0;
}

int ncclCommInitRankConfig(FakeComm** comm, int ranks, FakeUniqueId id, int rank, FakeConfig* config) {
  *comm = new FakeComm{id.bytes.data(), rank, ranks, config == nullptr || config->blocking != 0};
  return 0;
}

int ncclCommInitAll(FakeComm** comms, int count, const int* /*gpus*/) {
  const std::string world = std::to_string(++worlds);
  for (int rank = 0; rank < count; ++rank) comms[rank] = new FakeComm{world, rank, count, true, rank};
  return 0;
}

// In both, the members must be the first ranks, in order.
int ncclCommSplit(FakeComm* parent, int colour, int /*key*/, FakeComm** child, FakeConfig* /*config*/) {
  std::vector<int> colours(parent->ranks);
  parent->order.await();
  deliver(*parent, true,
          withAll(parent, reinterpret_cast<char*>(&colour), 0, reinterpret_cast<char*>(colours.data()), sizeof colour,
                  sizeof colour));
  ++parent->splits;
  *child = colour < 0 ? nullptr : childOf(parent, static_cast<int>(std::ranges::count(colours, colour)));
  return 0;
}

int ncclCommShrink(FakeComm* parent, int* /*excluded*/, int count, FakeComm** child, FakeConfig* /*config*/,
                   int flags) {
  if (flags != 0) abortWork(parent);
  ++parent->splits;
  return *child = childOf(parent, parent->ranks - count), 0;
}

// For tests: these two as no hook can see them, and a wait until the peer has begun a collective.
int fakeCommSplit(FakeComm* parent, FakeComm** child) { return ncclCommSplit(parent, 0, 0, child, nullptr); }
int fakeCommShrink(FakeComm* parent, FakeComm** child) { return ncclCommShrink(parent, nullptr, 0, child, nullptr, 0); }
int fakeAwaitCollective(FakeComm* comm, int peer) {
  std::unique_lock lock(mutex);
  posted.wait(lock, [&] { return !wires[{comm->world, true, peer, comm->rank}].empty(); });
  return 0;
}

int ncclCommFinalize(FakeComm* comm) { return comm->order.await(), 0; }
int ncclCommRevoke(FakeComm* comm, int /*flags*/) { return abortWork(comm), 0; }
int ncclCommAbort(FakeComm* comm) { return abortWork(comm), delete comm, 0; }
int ncclCommDestroy(FakeComm* comm) { return comm->order.await(), delete comm, 0; }

int ncclCommGetAsyncError(FakeComm* comm, int* state) {
  for (const std::function<void()>& work : std::exchange(comm->unfinished, {})) work();
  return *state = 0, 0;
}

int ncclCommRegister(FakeComm* comm, char* data, size_t bytes, void** handle) {
  return *handle = &comm->registered.emplace_back(data, bytes), 0;
}

int ncclCommDeregister(FakeComm* comm, void* handle) {
  return comm->registered.remove_if([&](const std::string_view& range) { return &range == handle; }), 0;
}

int ncclSend(char* data, size_t count, int type, int peer, FakeComm* comm, FakeStream* stream) {
  return post(comm, stream, false, {{true, data, bytesOf(count, type), peer, isRegistered(comm, data)}});
}

int ncclRecv(char* data, size_t count, int type, int peer, FakeComm* comm, FakeStream* stream) {
  return post(comm, stream, false, {{false, data, bytesOf(count, type), peer, isRegistered(comm, data)}});
}

int ncclAllGather(char* input, char* output, size_t count, int type, FakeComm* comm, FakeStream* stream) {
  const size_t bytes = bytesOf(count, type);
  return post(comm, stream, true, withAll(comm, input, 0, output, bytes, bytes));
}

// It sums bytes.
int ncclAllReduce(char* input, char* output, size_t count, int /*type*/, int /*op*/, FakeComm* comm,
                  FakeStream* stream) {
  return post(comm, stream, true, withAll(comm, input, 0, output, 0, count));
}

int ncclAlltoAll(char* input, char* output, size_t count, int type, FakeComm* comm, FakeStream* stream) {
  const size_t bytes = bytesOf(count, type);
  const bool areRegistered = isRegistered(comm, input) && isRegistered(comm, output);
  return count == 0 ? 0 : post(comm, stream, false, withAll(comm, input, bytes, output, bytes, bytes, areRegistered));
}

int ncclAlltoAllConfig(char* input, char* output, size_t count, int type, FakeComm* comm, FakeStream* stream, void*) {
  return ncclAlltoAll(input, output, count, type, comm, stream);
}

}  // extern "C"
}  // namespace fakenccl
