// A net plugin that passes every call to the one at WRAPPED_PLUGIN, and misbehaves as FAULT says.
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "common/one_sided.h"
#include "nccl/net.h"

extern "C" {
ncclNet_v12_t ncclNetPlugin_v12;
braid::rma::OneSidedTable braidOneSided_v1;
}

namespace {

using namespace braid::rma;

constexpr int kMessagesBeforeFault = 3;

ncclNet_v12_t wrapped;
OneSidedTable wrappedOneSided;
std::string_view fault;
int sends = 0;
int receives = 0;
std::map<void*, char*> receiveBuffers;  // by request

void ignoreLine(ncclDebugLogLevel, unsigned long, const char*, int, const char*, ...) {}

[[noreturn]] void hang() {
  std::fputs("hanging now\n", stderr);
  while (true) pause();
}

ncclResult_t init(void** context, uint64_t commId, ncclNetCommConfig_v12_t* config, ncclDebugLogger_t logger,
                  ncclProfilerCallback_t profiler) {
  if (fault == "chatter") {
    std::puts("a line on standard output");
    logger(NCCL_LOG_WARN, NCCL_NET, __FILE__, __LINE__, "warning %d\x1b[2J", 7);
  }
  return wrapped.init(context, commId, config, fault == "foreign" ? ignoreLine : logger, profiler);
}

ncclResult_t getProperties(int dev, ncclNetProperties_v12_t* properties) {
  static char oddName[] = "a\"b\\c\n\xff{}%s";
  const ncclResult_t result = wrapped.getProperties(dev, properties);
  if (fault == "foreign") properties->name = oddName;
  return result;
}

ncclResult_t isend(void* comm, void* data, size_t size, int tag, void* mr, void* event, void** request) {
  *request = nullptr;
  if (sends == kMessagesBeforeFault) {
    if (fault == "die") std::raise(SIGKILL);
    if (fault == "error") return ncclSystemError;
    if (fault == "decline") return ncclSuccess;
    if (fault == "shorten") --size;
    if (fault == "hang") hang();
  }
  const ncclResult_t result = wrapped.isend(comm, data, size, tag, mr, event, request);
  if (*request != nullptr) ++sends;
  return result;
}

ncclResult_t irecv(void* comm, int n, void** data, size_t* sizes, int* tags, void** mrs, void** events,
                   void** request) {
  // "misplace" lands the second message on top of the first, and so leaves its own place unwritten.
  static void* first = data[0];
  void** target = fault == "misplace" && receives == 1 ? &first : data;
  const ncclResult_t result = wrapped.irecv(comm, n, target, sizes, tags, mrs, events, request);
  if (*request != nullptr && receives++ == kMessagesBeforeFault) receiveBuffers[*request] = static_cast<char*>(data[0]);
  return result;
}

ncclResult_t test(void* request, int* done, int* sizes) {
  const ncclResult_t result = wrapped.test(request, done, sizes);
  if (*done == 0) return result;
  const auto buffer = receiveBuffers.extract(request);
  if (buffer && fault == "corrupt") buffer.mapped()[sizes[0] - 1] ^= 1;
  return result;
}

class FaultyGroup final : public OneSided {
 public:
  explicit FaultyGroup(OneSided* group) : group_(group) {}

  Ticket post(int peer, const Operation& asked) noexcept override {
    Operation operation = asked;
    if (operation.kind == Operation::kPut && sends++ == kMessagesBeforeFault) {
      if (fault == "die") std::raise(SIGKILL);
      if (fault == "error") operation.from.offset = UINT64_MAX;
      if (fault == "shorten") --operation.value;
    }
    return group_->post(peer, operation);
  }

  const GroupHandle& handle() const override { return group_->handle(); }
  const braid::Error* connect(std::span<const GroupHandle> handles, int rank, int& missing) noexcept override {
    return group_->connect(handles, rank, missing);
  }
  const braid::Error* addWindow(WindowId id, const WindowMemory& memory) noexcept override {
    return group_->addWindow(id, memory);
  }
  void removeWindow(WindowId id) noexcept override { group_->removeWindow(id); }
  PeerStatus progress(int peer) noexcept override { return group_->progress(peer); }
  PeerStatus status(int peer) noexcept override { return group_->status(peer); }
  void close() noexcept override { group_->close(); }

 private:
  void destroy() noexcept override { delete this; }

  OwnOneSided group_;
};

OneSided* openGroup(const int* devices, size_t count) { return new FaultyGroup(wrappedOneSided.open(devices, count)); }

__attribute__((constructor)) void load() {
  void* library = dlopen(std::getenv("WRAPPED_PLUGIN"), RTLD_NOW);
  const void* table = library != nullptr ? dlsym(library, "ncclNetPlugin_v12") : nullptr;
  if (table == nullptr) std::abort();
  if (const char* chosen = std::getenv("FAULT")) fault = chosen;
  if (fault == "exit") std::atexit([] { _exit(3); });

  ncclNetPlugin_v12 = wrapped = *static_cast<const ncclNet_v12_t*>(table);
  ncclNetPlugin_v12.init = init;
  ncclNetPlugin_v12.getProperties = getProperties;
  ncclNetPlugin_v12.isend = isend;
  ncclNetPlugin_v12.irecv = irecv;
  ncclNetPlugin_v12.test = test;

  wrappedOneSided = *static_cast<const OneSidedTable*>(dlsym(library, kOneSidedSymbol));
  braidOneSided_v1.open = openGroup;
}

}  // namespace
