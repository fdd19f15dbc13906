// Stands in for both libcuda and libnccl, for ranks that are threads. Work runs at once unless a stream is captured.
// Like NCCL, it holds a group's messages back until the outermost ends, and a non-blocking one's until it is asked.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "collective/kernel_source.h"
#include "collective/servant_source.h"

namespace {

using braid::collective::Piece;
using braid::collective::PieceTable;
using Work = std::function<void()>;

constexpr int kInProgress = 7;

struct Graph {
  unsigned long long id;
  std::vector<Work> work;
  std::vector<Work> destructors;
};

struct Stream {
  Graph* capture = nullptr;
};

struct Comm {
  std::string world;
  int rank;
  int ranks;
  bool blocking;
  int splits = 0;
  Work unfinished;
};

struct Id {
  std::array<char, 128> bytes;
};

struct Config {
  size_t size;
  unsigned magic, version;
  int blocking;
};

struct Transfer {
  bool sends;
  void* data;
  size_t bytes;
  int peer;
};

struct Group {
  int depth = 0;
  Comm* comm = nullptr;
  Stream* stream = nullptr;
  std::vector<Transfer> transfers;
};

thread_local Group group;
thread_local int allocations = 0;
thread_local bool trapped = false;
std::atomic<unsigned long long> serial;
std::mutex mutex;
std::condition_variable posted;
std::map<std::tuple<std::string, int, int>, std::deque<std::string>> wires;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "fake GPU: %s\n", what);
  std::abort();
}

int enqueue(Stream* stream, const Work& work) {
  if (stream != nullptr && stream->capture != nullptr) {
    stream->capture->work.push_back(work);
  } else {
    work();
  }
  return 0;
}

void deliver(const Comm& comm, const std::vector<Transfer>& transfers) {
  std::unique_lock lock(mutex);
  for (const auto& [sends, data, bytes, peer] : transfers) {
    if (sends) wires[{comm.world, comm.rank, peer}].emplace_back(static_cast<char*>(data), bytes);
  }
  posted.notify_all();
  for (const auto& [sends, data, bytes, peer] : transfers) {
    if (sends) continue;
    std::deque<std::string>& wire = wires[{comm.world, peer, comm.rank}];
    require(posted.wait_until(lock, std::chrono::system_clock::now() + std::chrono::seconds(50),
                              [&] { return !wire.empty(); }),
            "a receive hangs");
    require(wire.front().size() == bytes, "a message has the wrong size");
    wire.front().copy(static_cast<char*>(data), bytes);
    wire.pop_front();
  }
}

int endGroup() {
  require(group.depth > 0, "no group is open");
  if (--group.depth > 0 || group.comm == nullptr) return 0;
  const Group ended = std::exchange(group, {});
  require(!ended.comm->unfinished, "a communicator is used while a call is in progress");
  const Work launch = [ended] { enqueue(ended.stream, [ended] { deliver(*ended.comm, ended.transfers); }); };
  if (ended.comm->blocking) return launch(), 0;
  ended.comm->unfinished = launch;
  return kInProgress;
}

int post(Comm* comm, Stream* stream, const std::vector<Transfer>& transfers) {
  group = {group.depth + 1, comm, stream, group.transfers};
  group.transfers.insert(group.transfers.end(), transfers.begin(), transfers.end());
  return endGroup();
}

size_t bytesOf(size_t count, int type) { return count * std::array{1, 1, 4, 4, 8, 8, 2, 4, 8, 2}.at(type); }

int gather(const void* input, size_t stride, void* output, size_t bytes, Comm* comm, Stream* stream) {
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < comm->ranks; ++peer) {
    transfers.push_back({true, const_cast<char*>(static_cast<const char*>(input)) + peer * stride, bytes, peer});
    transfers.push_back({false, static_cast<char*>(output) + peer * bytes, bytes, peer});
  }
  return post(comm, stream, transfers);
}

template <typename Number>
void add(const Piece& piece) {
  for (size_t i = 0; i < piece.bytes / sizeof(Number); ++i) {
    reinterpret_cast<Number*>(piece.to)[i] += reinterpret_cast<const Number*>(piece.from)[i];
  }
}

void copy(const Piece& piece) { std::memcpy(piece.to, piece.from, piece.bytes); }
void unsupported(const Piece& /*piece*/) { require(false, "16-bit floats are not simulated"); }

// The kernel of servant_source.h, a command at a time.
void serve(const braid::collective::Orders& orders) {
  constexpr uint64_t kLapBit = uint64_t{1} << 63;
  const auto look = [](const uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); };
  std::for_each_n(orders.first.begin(), orders.firstCount, copy);
  std::atomic_ref(orders.board->bell) = orders.call;
  for (uint64_t head = look(orders.board->done), bytes = 1; bytes != 0; std::atomic_ref(orders.board->done) = ++head) {
    const braid::collective::Command& command = orders.ring[head % (1 << orders.shift)];
    while ((look(command.bytes) >= kLapBit) == ((head >> orders.shift) % 2 != 0)) {
      trapped = look(orders.board->fault) == 1;
      if (trapped || look(orders.board->fault) == 2) return;
      std::this_thread::yield();
    }
    bytes = command.bytes % kLapBit;
    if (bytes == 0) continue;
    std::memcpy(reinterpret_cast<void*>(command.to % kLapBit), reinterpret_cast<void*>(command.from % kLapBit), bytes);
  }
}

int copyAsync(void* to, const void* from, size_t bytes, Stream* stream) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

}  // namespace

#define SUCCEEDS(name) \
  int name() { return 0; }
#define GIVES(name, Result, value) \
  int name(Result* result) { return *result = (value), 0; } /* NOLINT(bugprone-macro-parentheses) */
#define OF_COMM(name, value) \
  int name(Comm* comm, int* result) { return *result = (value), 0; }

extern "C" {

// clang-format off
SUCCEEDS(cuInit) SUCCEEDS(cuPointerGetAttribute) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuCtxCreate_v2)
SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2) SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuThreadExchangeStreamCaptureMode) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventRecordWithFlags) SUCCEEDS(cuDeviceGetPCIBusId) SUCCEEDS(cuMemcpy2DAsync_v2)
SUCCEEDS(cuUserObjectRelease) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuGraphExecDestroy) SUCCEEDS(cuCtxSynchronize)
GIVES(cuDeviceGet, int, 0) GIVES(cuDevicePrimaryCtxRetain, void*, &serial) GIVES(cuEventCreate, void*, &serial)
GIVES(cuModuleLoadData, void*, &serial) GIVES(cuStreamCreate, Stream*, new Stream) GIVES(ncclGetVersion, int, 22803)
GIVES(fakeAllocations, int, allocations)
OF_COMM(ncclCommUserRank, comm->rank) OF_COMM(ncclCommCount, comm->ranks) OF_COMM(ncclCommCuDevice, 0 * comm->rank)

int cuGetErrorName(int /*error*/, const char** name) { return *name = "CUDA_ERROR_OUT_OF_MEMORY", 0; }
// clang-format on
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamSynchronize(Stream* stream) {
  return require(stream->capture == nullptr, "a capture is awaited"), trapped ? 719 : 0;
}
int cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return posix_memalign(memory, 4096, bytes); }
int cuMemFreeHost(void* memory) { return std::free(memory), 0; }
int cuMemFree_v2(char* memory) { return --allocations, delete[] memory, 0; }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copyAsync(to, from, bytes, stream);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copyAsync(to, from, bytes, stream);
}

int cuMemAlloc_v2(char** memory, size_t bytes) {
  if (bytes > size_t{1} << 30) return 2;
  ++allocations;
  *memory = new char[bytes];
  return 0;
}

int cuModuleGetFunction(void (**function)(const Piece&), void* /*module*/, const char* name) {
  const std::map<std::string_view, void (*)(const Piece&)> kernels{
      {"copy", copy},          {"sum_i8", add<uint8_t>}, {"sum_i32", add<uint32_t>}, {"sum_i64", add<uint64_t>},
      {"sum_f32", add<float>}, {"sum_f64", add<double>}, {"sum_f16", unsupported},   {"sum_bf16", unsupported}};
  *function = name == std::string_view("serve") ? nullptr : kernels.at(name);
  return 0;
}

int cuLaunchKernel(void (*kernel)(const Piece&), unsigned columns, unsigned rows, unsigned, unsigned, unsigned,
                   unsigned, unsigned, Stream* stream, void** parameters, void**) {
  require(columns > 0 && rows > 0, "a grid is empty");
  if (kernel == nullptr) {
    return enqueue(stream, [orders = *static_cast<braid::collective::Orders*>(parameters[0])] { serve(orders); });
  }
  return enqueue(stream, [=, table = *static_cast<PieceTable*>(parameters[0])] {
    for (unsigned row = rows; row-- > 0;) kernel(table.at(row));
  });
}

int cuStreamBeginCapture_v2(Stream* stream, int /*mode*/) { return stream->capture = new Graph{++serial}, 0; }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = std::exchange(stream->capture, nullptr), 0; }
int cuGraphInstantiateWithFlags(Graph** runnable, Graph* graph, unsigned long long) { return *runnable = graph, 0; }

int cuStreamGetCaptureInfo_v2(Stream* stream, int* status, unsigned long long* id, Graph** graph, void*, void*) {
  *graph = stream != nullptr ? stream->capture : nullptr;
  *status = *graph != nullptr ? 1 : 0;
  *id = *graph != nullptr ? (*graph)->id : 0;
  return 0;
}

int cuGraphLaunch(Graph* graph, Stream* /*stream*/) {
  for (const Work& work : graph->work) work();
  return 0;
}

int cuGraphDestroy(Graph* graph) {
  for (const Work& destructor : graph->destructors) destructor();
  return delete graph, 0;
}

int cuUserObjectCreate(Work** object, void* data, void (*destroy)(void*), unsigned, unsigned) {
  return *object = new Work([=] { destroy(data); }), 0;
}

int cuGraphRetainUserObject(Graph* graph, Work* object, unsigned, unsigned) {
  graph->destructors.push_back(*object);
  return delete object, 0;
}

const char* ncclGetErrorString(int /*result*/) { return "an error"; }
int ncclGroupStart() { return ++group.depth, 0; }
int ncclGroupEnd() { return endGroup(); }
int ncclCommDestroy(Comm* comm) { return delete comm, 0; }

int ncclGetUniqueId(Id* id) {
  *id = {};
  std::to_string(++serial).copy(id->bytes.data(), id->bytes.size());
  return 0;
}

int ncclCommInitRankConfig(Comm** comm, int ranks, Id id, int rank, Config* config) {
  *comm = new Comm{id.bytes.data(), rank, ranks, config == nullptr || config->blocking != 0};
  return 0;
}

// The members must be the first ranks, in order.
int ncclCommSplit(Comm* parent, int colour, int /*key*/, Comm** child, Config* /*config*/) {
  std::vector<int> colours(parent->ranks);
  gather(&colour, 0, colours.data(), sizeof colour, parent, nullptr);
  const std::string world = parent->world + "/" + std::to_string(++parent->splits);
  *child =
      colour < 0 ? nullptr : new Comm{world, parent->rank, static_cast<int>(std::ranges::count(colours, colour)), true};
  return 0;
}

int ncclCommGetAsyncError(Comm* comm, int* state) {
  if (comm->unfinished) std::exchange(comm->unfinished, nullptr)();
  return *state = 0, 0;
}

int ncclSend(void* data, size_t count, int type, int peer, Comm* comm, Stream* stream) {
  return post(comm, stream, {{true, data, bytesOf(count, type), peer}});
}

int ncclRecv(void* data, size_t count, int type, int peer, Comm* comm, Stream* stream) {
  return post(comm, stream, {{false, data, bytesOf(count, type), peer}});
}

int ncclAllGather(const void* input, void* output, size_t count, int type, Comm* comm, Stream* stream) {
  return gather(input, 0, output, bytesOf(count, type), comm, stream);
}

int ncclAlltoAll(const void* input, void* output, size_t count, int type, Comm* comm, Stream* stream) {
  return gather(input, bytesOf(count, type), output, bytesOf(count, type), comm, stream);
}

}  // extern "C"
