#include "abi/net_calls.h"

#include <dlfcn.h>

#include <bit>

#include "abi/profiler_events.h"

namespace braid::nccl {
namespace {

static_assert(Handle::kBytes == NCCL_NET_HANDLE_MAXSIZE && kMaxReceives == NCCL_NET_MAX_REQUESTS);

using Buffers = std::array<ReceiveBuffer, kMaxBuffersPerReceive>;

// A context is these bits, and points to nothing. NCCL 2.28.3 goes on using one that it has finalized, for a child that
// shares its parent's resources. Before the v11 table there is none, which is client 0.
struct Client {
  static Client of(void* context) { return std::bit_cast<Client>(context); }

  ClientId id;
  int trafficClass;
};

// NCCL holds both kinds of connection as a pointer to their base, since it registers and closes both alike.
template <typename T>
T& commOf(void* comm) {
  if (comm == nullptr) throw Error(Fault::kUsage, "a call was made on a null connection");
  return static_cast<T&>(*static_cast<Comm*>(comm));
}

void* toComm(Comm* connection) { return connection; }

std::span<std::byte, Handle::kBytes> bytesOf(void* handle) {
  return std::span<std::byte, Handle::kBytes>(static_cast<std::byte*>(handle), Handle::kBytes);
}

template <typename Size>
std::span<const ReceiveBuffer> gather(int count, void** data, Size* sizes, const int* tags, void** memories,
                                      Buffers& buffers) {
  if (count < 1 || static_cast<size_t>(count) > buffers.size()) {
    throw Error(Fault::kUsage, "a receive has {} buffers; it takes 1 to {}", count, buffers.size());
  }
  for (int i = 0; i < count; ++i) {
    if (std::cmp_less(sizes[i], 0)) throw Error(Fault::kUsage, "a buffer has {} bytes", sizes[i]);
    buffers[i] = {static_cast<std::byte*>(data[i]), static_cast<size_t>(sizes[i]), tags != nullptr ? tags[i] : 0,
                  memories != nullptr ? static_cast<const Memory*>(memories[i]) : nullptr};
  }
  return std::span(buffers).first(count);
}

// NCCL fuses all virtual NICs by default, then drops the fused device from its topology for want of a PCI parent, and
// is left with no network. Callers without CUDA, such as `braid bench`, have no topology.
bool wouldBeLost(std::span<const int> members) {
  const auto isVirtual = [](int member) { return engine().devices().at(member).pciPath.empty(); };
  return std::any_of(members.begin(), members.end(), isVirtual) &&
         ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

}  // namespace

ncclResult_t init(void** context, int trafficClass, ncclDebugLogger_t logger, ncclProfilerCallback_t profiler) {
  return guarded([&] {
    if (context != nullptr) *context = nullptr;
    attach(logger, /*counted=*/context != nullptr);
    const Client client{context != nullptr ? engine().addClient() : 0, trafficClass};
    engine().offerProfiler(client.id, profiler != nullptr ? makeProfiler(profiler) : nullptr);
    if (context != nullptr) *context = std::bit_cast<void*>(client);
  });
}

ncclResult_t finalize(void* context) {
  return guarded([&] {
    if (context == nullptr) return;  // NCCL also calls this after an init that failed
    engine().forget(Client::of(context).id);
    detach();
  });
}

ncclResult_t setNetAttr(void* /*context*/, ncclNetAttr_v11_t* forecast) {
  return guarded([&] {
    if (forecast != nullptr) engine().expect(forecast->recvCommAttr.maxConcurrentPeers);
  });
}

ncclResult_t devices(int* count) {
  return guarded([&] { *count = engine().devices().count(); });
}

ncclResult_t fuse(int* device, int count, std::span<const int> members) {
  const char* declined = nullptr;
  const ncclResult_t result = guarded([&] {
    if (count < 1 || std::cmp_greater(count, members.size())) {
      throw Error(Fault::kUsage, "cannot fuse {} devices: name 1 to {}", count, members.size());
    }
    members = members.first(count);
    if (count > 1 && !engine().devices().mayFuse()) declined = "NCCL_IB_MERGE_NICS is 0";
    if (wouldBeLost(members)) declined = "they are not on PCI";
    if (declined != nullptr) return engine().log().info("{} devices stay unfused, because {}", count, declined);
    *device = engine().devices().fuse(members);
  });
  return declined != nullptr ? ncclInvalidUsage : result;
}

ncclResult_t listen(void* context, int device, void* handle, void** listener) {
  *listener = nullptr;
  return guarded(
      [&] { *listener = reinterpret_cast<void*>(engine().listen(Client::of(context).id, device, bytesOf(handle))); });
}

ncclResult_t connect(void* context, int device, int trafficClass, void* handle, void** sender) {
  *sender = nullptr;
  return guarded([&] {
    const Client client = Client::of(context);
    *sender = toComm(
        engine().connect(client.id, device, bytesOf(handle), client.id != 0 ? client.trafficClass : trafficClass));
  });
}

ncclResult_t accept(void* listener, void** receiver, ncclNetDeviceHandle_v8_t** /*deviceHandle*/) {
  *receiver = nullptr;
  return guarded([&] { *receiver = toComm(engine().accept(reinterpret_cast<Engine::ListenerId>(listener))); });
}

ncclResult_t regMr(void* connection, void* data, size_t size, int type, void** memory) {
  return regMrDmaBuf(connection, data, size, type, 0, -1, memory);
}

ncclResult_t regMrDmaBuf(void* connection, void* data, size_t size, int type, uint64_t offset, int fd, void** memory) {
  *memory = nullptr;
  return guarded([&] {
    *memory = commOf<Comm>(connection)
                  .registerMemory({static_cast<std::byte*>(data), size, type != NCCL_PTR_HOST, fd, offset});
  });
}

ncclResult_t deregMr(void* connection, void* memory) {
  if (connection == nullptr || memory == nullptr) return ncclSuccess;
  return guarded([&] { commOf<Comm>(connection).deregisterMemory(static_cast<Memory*>(memory)); });
}

[[gnu::flatten]] ncclResult_t isend(void* sender, void* data, size_t size, int tag, void* memory, void* parent,
                                    void** request) {
  *request = nullptr;
  return guarded([&] {
    if (size > kMaxMessageBytes) {
      throw Error(Fault::kUsage, "a message has {} bytes; the most is {}", size, kMaxMessageBytes);
    }
    *request = commOf<SendComm>(sender).send({static_cast<const std::byte*>(data), size}, tag,
                                             static_cast<const Memory*>(memory), parent);
  });
}

// NCCL may offer to do without a completion, in `*request`. Braid always makes one: it is the proof of what arrived.
template <typename Size>
[[gnu::flatten]] ncclResult_t irecv(void* receiver, int count, void** data, Size* sizes, int* tags, void** memories,
                                    void** parents, void** request) {
  *request = nullptr;
  return guarded([&] {
    const auto receive = [&](int length) {
      Buffers buffers;
      return commOf<RecvComm>(receiver).receive(gather(length, data, sizes, tags, memories, buffers), parents);
    };
    *request = count == 1 ? receive(1) : receive(count);  // the usual one is compiled without its loops
  });
}

template ncclResult_t irecv(void*, int, void**, int*, int*, void**, void**, void**);
template ncclResult_t irecv(void*, int, void**, size_t*, int*, void**, void**, void**);

ncclResult_t iflush(void* receiver, int count, void** data, int* sizes, void** memories, void** request) {
  *request = nullptr;
  return guarded([&] {
    Buffers buffers;
    *request = commOf<RecvComm>(receiver).flush(gather(count, data, sizes, nullptr, memories, buffers));
  });
}

[[gnu::flatten]] ncclResult_t test(void* request, int* done, int* sizes) {
  *done = 0;
  return guarded([&] {
    auto* tested = static_cast<Request*>(request);
    if (tested == nullptr) throw Error(Fault::kUsage, "a null request was tested");
    *done = tested->comm->test(*tested, sizes) ? 1 : 0;
  });
}

ncclResult_t close(void* connection) {
  if (connection == nullptr) return ncclSuccess;
  return guarded([&] { engine().close(static_cast<Comm*>(connection)); });
}

ncclResult_t closeListen(void* listener) {
  if (listener == nullptr) return ncclSuccess;
  return guarded([&] { engine().closeListener(reinterpret_cast<Engine::ListenerId>(listener)); });
}

}  // namespace braid::nccl
