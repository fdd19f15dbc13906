// Plays NCCL's part towards a net plugin: loads it, and hides which ABI version it speaks.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "nccl/net.h"

namespace braid::driver {

inline constexpr int kOldestVersion = 8;
inline constexpr int kNewestVersion = 12;

// Receives each formatted log line, from any of the plugin's threads but one at a time.
using LogSink = std::function<void(ncclDebugLogLevel level, unsigned long flags, std::string_view text)>;

// There is one sink for the process, because NCCL's logger takes no context. Without one, lines are dropped.
// Plugins may log until the process exits: replace the sink before anything that it captured dies.
void setLogSink(LogSink sink);

// The logger that feeds the sink, for a plugin's other tables.
ncclDebugLogger_t sinkLogger();

// "ncclRemoteError", for example.
const char* resultName(ncclResult_t result);

// One NCCL communicator's view of a plugin. Calls go straight through and return the plugin's own result, so a test can
// misuse the plugin as freely as NCCL could. A call that the table lacks returns ncclInternalError.
// The library is never unloaded, and the destructor calls nothing. After its own `init`, a copy is another
// communicator.
class NetClient {
 public:
  // `path` is given to dlopen. `version` 0 picks the highest that is exported, as NCCL does.
  // Throws std::runtime_error, saying why, if there is no such library or table.
  explicit NetClient(const std::string& path, int version = 0);
  // For a plugin that NCCL has loaded. It is given no logger and no profiler, so Braid's plugin keeps NCCL's.
  explicit NetClient(const ncclNet_v12_t& table) : table_(&table), logger_(nullptr), profiler_(nullptr) {}

  int version() const { return kOldestVersion + static_cast<int>(table_.index()); }
  const char* name() const;
  // Anything else that its library exports, or null.
  void* findSymbol(const char* symbol) const;
  bool hasRegMrDmaBuf() const;
  bool hasMakeVDevice() const;

  // Before init, from v10 on: the callback for events, and the handle that every message then comes with.
  void profileWith(ncclProfilerCallback_t callback, void* parent) {
    profiler_ = callback;
    profilerParent_ = parent;
  }

  // The traffic class reaches the plugin in `connect` under v10, here under v11 and later, and never before v10.
  ncclResult_t init(uint64_t commId = 0, int trafficClass = NCCL_NET_TRAFFIC_CLASS_UNDEF);
  // These two succeed without a call where the plugin has none, since NCCL then skips them too.
  ncclResult_t finalize();
  ncclResult_t setNetAttr(ncclNetAttr_v12_t attr);

  ncclResult_t devices(int* count);
  // The plugin is handed a struct full of rubbish, as it is by NCCL. Fields that its version lacks get neutral values.
  ncclResult_t getProperties(int dev, ncclNetProperties_v12_t* props);
  // Returns ncclInvalidArgument, without a call, for more members than this version's struct holds.
  ncclResult_t makeVDevice(int* dev, const std::vector<int>& members);

  ncclResult_t listen(int dev, void* handle, void** listenComm);
  ncclResult_t connect(int dev, void* handle, void** sendComm);
  ncclResult_t accept(void* listenComm, void** recvComm);
  ncclResult_t closeSend(void* sendComm);
  ncclResult_t closeRecv(void* recvComm);
  ncclResult_t closeListen(void* listenComm);

  ncclResult_t regMr(void* comm, void* data, size_t size, int type, void** mr);
  ncclResult_t regMrDmaBuf(void* comm, void* data, size_t size, int type, uint64_t offset, int fd, void** mr);
  ncclResult_t deregMr(void* comm, void* mr);

  // Under v8, a size that does not fit an int gives ncclInvalidArgument without a call.
  ncclResult_t isend(void* sendComm, void* data, size_t size, int tag, void* mr, void** request);
  ncclResult_t irecv(void* recvComm, int n, void** data, size_t* sizes, int* tags, void** mrs, void** request);
  ncclResult_t iflush(void* recvComm, int n, void** data, int* sizes, void** mrs, void** request);
  ncclResult_t test(void* request, int* done, int* sizes);

 private:
  using AnyTable = std::variant<const ncclNet_v8_t*, const ncclNet_v9_t*, const ncclNet_v10_t*, const ncclNet_v11_t*,
                                const ncclNet_v12_t*>;

  static AnyTable load(const std::string& path, int version);

  AnyTable table_;
  void* context_ = nullptr;
  ncclDebugLogger_t logger_ = sinkLogger();
  // NCCL always passes a callback, so some plugins never check for null.
  ncclProfilerCallback_t profiler_ = [](void**, int, void*, int64_t, void*) { return ncclSuccess; };
  void* profilerParent_ = nullptr;
  ncclNetCommConfig_v12_t config_{NCCL_NET_TRAFFIC_CLASS_UNDEF};
};

}  // namespace braid::driver
