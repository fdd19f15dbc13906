// Stands in for libcuda. Streams run side by side and behind the host, so work that is not ordered can go wrong.
// A graph runs its nodes in the order of their capture.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <thread>
#include <utility>

#include "braid/trigger.h"
#include "collective/device/arguments.h"
#include "fake_stream.h"

namespace fake {

struct Graph {
  unsigned long long id;
  std::vector<std::function<void(Stream*)>> nodes;
  std::vector<Stream*> streams;
  std::vector<Work> destructors;
};

struct Stream {
  void run() {
    while (true) {
      std::unique_lock lock(mutex);
      given.wait(lock, [&] { return !queue.empty(); });
      const Work work = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      if (!work) return;
      work();
    }
  }

  Graph* capture = nullptr;
  std::mutex mutex;
  std::condition_variable given;
  std::deque<Work> queue;
  std::thread thread{[this] { run(); }};
};

void enqueue(Stream* stream, Work work) {
  const std::lock_guard lock(stream->mutex);
  stream->queue.push_back(std::move(work));
  stream->given.notify_one();
}

void issue(Stream* stream, const std::function<void(Stream*)>& launch) {
  if (stream->capture == nullptr) return launch(stream);
  stream->capture->nodes.push_back(launch);
}

void join(Stream* stream, Stream* other) {
  require(stream->capture == other->capture, "a group has streams both in a capture and outside it");
  if (stream->capture != nullptr) return;
  Event event;
  event.record(other);
  event.makeWait(stream);
}

void Event::record(Stream* stream) {
  const auto reached = std::make_shared<std::promise<void>>();
  const std::lock_guard lock(mutex_);
  last_ = reached->get_future();
  enqueue(stream, [reached] { reached->set_value(); });
}

std::shared_future<void> Event::last() const {
  const std::lock_guard lock(mutex_);
  return last_;
}

void Event::makeWait(Stream* stream) const {
  if (const std::shared_future<void> point = last(); point.valid()) enqueue(stream, [point] { point.wait(); });
}

void Event::await() const {
  if (const std::shared_future<void> point = last(); point.valid()) point.wait();
}

namespace {

using braid::collective::Board;
using braid::collective::Orders;
using braid::collective::Piece;
using braid::collective::PieceTable;
using Kernel = void (*)(const Piece&);

constexpr int kOutOfMemory = 2;
constexpr int kNotReady = 600;
constexpr unsigned kExternal = 1;

std::atomic<unsigned long long> serial;
thread_local int blocks = 0;
thread_local size_t bytesAllocated = 0;
thread_local size_t mostBytes = size_t{1} << 30;

int launch(Stream* stream, const Work& work) {
  issue(stream, [work](Stream* on) { enqueue(on, work); });
  return 0;
}

template <typename Number>
void add(const Piece& piece) {
  for (size_t i = 0; i < piece.bytes / sizeof(Number); ++i) {
    reinterpret_cast<Number*>(piece.to)[i] += reinterpret_cast<const Number*>(piece.from)[i];
  }
}

void copy(const Piece& piece) { std::memcpy(piece.to, piece.from, piece.bytes); }
void unsupported(const Piece& /*piece*/) { require(false, "16-bit floats are not simulated"); }

// The kernel of that name, a command at a time.
void serve(const Orders& orders) {
  using namespace braid::trigger;
  std::for_each_n(orders.first, orders.firstCount, copy);
  std::atomic_ref(orders.board->bell) = orders.call;
  for (uint64_t head = look(&orders.board->done), bytes = 1; bytes != 0; std::atomic_ref(orders.board->done) = ++head) {
    const braid::collective::Command& command = orders.ring[head % (1 << orders.shift)];
    for (;; std::this_thread::yield()) {
      if (look(&orders.board->fault) == Board::kAbandoned) return;
      if ((look(&command.bytes) ^ lapOf(head, orders.shift)) < kLapBit) break;
    }
    bytes = command.bytes % kLapBit;
    if (bytes == 0) continue;
    std::memcpy(reinterpret_cast<void*>(command.to % kLapBit), reinterpret_cast<void*>(command.from % kLapBit), bytes);
  }
}

int copyAsync(void* to, const void* from, size_t bytes, Stream* stream) {
  return launch(stream, [=] { std::memcpy(to, from, bytes); });
}

}  // namespace

#define SUCCEEDS(name) \
  int name() { return 0; }
#define GIVES(name, Result, value) \
  int name(Result* result) { return *result = (value), 0; } /* NOLINT(bugprone-macro-parentheses) */

extern "C" {

// clang-format off
SUCCEEDS(cuInit) SUCCEEDS(cuPointerGetAttribute) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuCtxCreate_v2)
SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuThreadExchangeStreamCaptureMode) SUCCEEDS(cuDeviceGetPCIBusId) SUCCEEDS(cuMemcpy2DAsync_v2)
SUCCEEDS(cuUserObjectRelease) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuGraphExecDestroy)
GIVES(cuDeviceGet, int, 0) GIVES(cuCtxGetDevice, int, 0) GIVES(cuDevicePrimaryCtxRetain, void*, &serial)
GIVES(cuEventCreate, Event*, new Event) GIVES(cuModuleLoadData, void*, &serial) GIVES(cuStreamCreate, Stream*, new Stream)
GIVES(cuStreamCreateWithPriority, Stream*, new Stream)

// For tests, of the calling thread: the live blocks of GPU and pinned memory, all GPU bytes ever taken, and a full GPU.
GIVES(fakeAllocations, int, blocks) GIVES(fakeBytesAllocated, size_t, bytesAllocated)
int fakeLimitAllocations(size_t bytes) { return mostBytes = bytes, 0; }

int cuGetErrorName(int /*error*/, const char** name) { return *name = "CUDA_ERROR_OUT_OF_MEMORY", 0; }
// clang-format on

int cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return ++blocks, posix_memalign(memory, 4096, bytes); }
int cuMemFreeHost(void* memory) { return --blocks, std::free(memory), 0; }
int cuMemFree_v2(void* memory) { return cuMemFreeHost(memory); }
int cuMemAlloc_v2(void** memory, size_t bytes) {
  if (bytes > mostBytes) return kOutOfMemory;
  bytesAllocated += bytes;
  return cuMemHostAlloc(memory, bytes, 0);
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copyAsync(to, from, bytes, stream);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copyAsync(to, from, bytes, stream);
}

int cuStreamDestroy_v2(Stream* stream) {
  enqueue(stream, nullptr);
  stream->thread.join();
  return delete stream, 0;
}

int cuStreamSynchronize(Stream* stream) {
  require(stream->capture == nullptr, "a capture is awaited");
  Event event;
  event.record(stream);
  return event.await(), 0;
}

// Unlike CUDA's, it gives the stream a moment.
int cuStreamQuery(Stream* stream) {
  const auto reached = std::make_shared<std::promise<void>>();
  const std::future<void> idle = reached->get_future();
  enqueue(stream, [reached] { reached->set_value(); });
  return idle.wait_until(std::chrono::system_clock::now() + std::chrono::milliseconds(100)) == std::future_status::ready
             ? 0
             : kNotReady;
}

int cuEventDestroy_v2(Event* event) { return delete event, 0; }
int cuEventSynchronize(Event* event) { return event->await(), 0; }

int cuEventRecordWithFlags(Event* event, Stream* stream, unsigned flags) {
  require(flags != kExternal || stream->capture != nullptr, "an external record is outside a capture");
  require(flags != kExternal || std::getenv("FAKE_NO_EVENT_NODES") == nullptr, "this graph may hold no event node");
  event->capture = flags == kExternal ? nullptr : stream->capture;
  if (event->capture == nullptr) issue(stream, [event](Stream* on) { event->record(on); });
  return 0;
}
int cuEventRecord(Event* event, Stream* stream) { return cuEventRecordWithFlags(event, stream, 0); }

int cuStreamWaitEvent(Stream* stream, Event* event, unsigned flags) {
  if (event->capture != nullptr && stream->capture == nullptr) {
    stream->capture = event->capture;
    stream->capture->streams.push_back(stream);
  }
  require(stream->capture == (flags == kExternal ? stream->capture : event->capture), "a wait leaves its capture");
  if (event->capture == nullptr) issue(stream, [event](Stream* on) { event->makeWait(on); });
  return 0;
}

int cuModuleGetFunction(Kernel* function, void* /*module*/, const char* name) {
  const std::map<std::string_view, Kernel> kernels{
      {"copy", copy},          {"sum_i8", add<uint8_t>}, {"sum_i32", add<uint32_t>}, {"sum_i64", add<uint64_t>},
      {"sum_f32", add<float>}, {"sum_f64", add<double>}, {"sum_f16", unsupported},   {"sum_bf16", unsupported},
      {"serve", nullptr}};
  return *function = kernels.at(name), 0;
}

int cuLaunchKernel(Kernel kernel, unsigned columns, unsigned rows, unsigned, unsigned, unsigned, unsigned, unsigned,
                   Stream* stream, void** parameters, void**) {
  require(columns > 0 && rows > 0 && rows <= PieceTable::kSize, "a grid does not fit");
  if (kernel == nullptr) return launch(stream, [orders = *static_cast<Orders*>(parameters[0])] { serve(orders); });
  return launch(stream, [=, table = *static_cast<PieceTable*>(parameters[0])] {
    for (unsigned row = rows; row-- > 0;) kernel(table.pieces[row]);
  });
}

int cuStreamBeginCapture_v2(Stream* stream, int /*mode*/) {
  return stream->capture = new Graph{++serial, {}, {stream}}, 0;
}

int cuStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->capture;
  for (Stream* member : (*graph)->streams) member->capture = nullptr;
  return 0;
}

int cuStreamGetCaptureInfo_v2(Stream* stream, int* status, unsigned long long* id, Graph** graph, void*, void*) {
  *graph = stream->capture;
  *status = *graph != nullptr ? 1 : 0;
  *id = *graph != nullptr ? (*graph)->id : 0;
  return 0;
}

int cuGraphInstantiateWithFlags(Graph** runnable, Graph* graph, unsigned long long) { return *runnable = graph, 0; }

int cuGraphLaunch(Graph* graph, Stream* stream) {
  for (const auto& node : graph->nodes) node(stream);
  return 0;
}

// Its launches must have ended.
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

}  // extern "C"
}  // namespace fake
