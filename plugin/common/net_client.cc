#include "common/net_client.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <type_traits>

namespace braid::driver {
namespace {

struct SharedSink {
  std::mutex mutex;
  LogSink sink;
};

// Never destroyed: a plugin may log from its exit handlers.
SharedSink& theLog() {
  static auto* log = new SharedSink;
  return *log;
}

__attribute__((format(printf, 5, 6))) void logger(ncclDebugLogLevel level, unsigned long flags, const char* /*file*/,
                                                  int /*line*/, const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  const int length = std::vsnprintf(nullptr, 0, format, arguments);
  va_end(arguments);
  std::string text(std::max(length, 0), '\0');
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size() + 1, format, arguments);
  va_end(arguments);

  const std::lock_guard lock(theLog().mutex);
  if (theLog().sink) theLog().sink(level, flags, text);
}

// What differs between the versions, looked up by the type of a pointer to the table.
template <int Version, class PropertiesType, class MembersType>
struct AbiOf {
  static constexpr int kVersion = Version;
  using Properties = PropertiesType;
  using Members = MembersType;
};
template <class Table>
struct Abi;
template <>
struct Abi<const ncclNet_v8_t*> : AbiOf<8, ncclNetProperties_v8_t, void> {};
template <>
struct Abi<const ncclNet_v9_t*> : AbiOf<9, ncclNetProperties_v9_t, ncclNetVDeviceProps_v9_t> {};
template <>
struct Abi<const ncclNet_v10_t*> : AbiOf<10, ncclNetProperties_v10_t, ncclNetVDeviceProps_v10_t> {};
template <>
struct Abi<const ncclNet_v11_t*> : AbiOf<11, ncclNetProperties_v11_t, ncclNetVDeviceProps_v11_t> {};
template <>
struct Abi<const ncclNet_v12_t*> : AbiOf<12, ncclNetProperties_v12_t, ncclNetVDeviceProps_v12_t> {};

template <int Version, class Properties>
ncclNetProperties_v12_t widen(const Properties& from, int dev) {
  ncclNetProperties_v12_t to{.name = from.name,
                             .pciPath = from.pciPath,
                             .guid = from.guid,
                             .ptrSupport = from.ptrSupport,
                             .regIsGlobal = from.regIsGlobal,
                             .forceFlush = 0,
                             .speed = from.speed,
                             .port = from.port,
                             .latency = from.latency,
                             .maxComms = from.maxComms,
                             .maxRecvs = from.maxRecvs,
                             .netDeviceType = from.netDeviceType,
                             .netDeviceVersion = from.netDeviceVersion,
                             .vProps = {1, {dev}},
                             .maxP2pBytes = INT_MAX,
                             .maxCollBytes = INT_MAX,
                             .maxMultiRequestSize = 1,
                             .railId = NCCL_NET_ID_UNDEF,
                             .planeId = NCCL_NET_ID_UNDEF};
  if constexpr (Version >= 9) {
    to.forceFlush = from.forceFlush;
    to.vProps.ndevs = from.vProps.ndevs;
    std::copy(std::begin(from.vProps.devs), std::end(from.vProps.devs), to.vProps.devs);
    to.maxP2pBytes = from.maxP2pBytes;
    to.maxCollBytes = from.maxCollBytes;
  }
  if constexpr (Version >= 11) to.maxMultiRequestSize = from.maxMultiRequestSize;
  if constexpr (Version >= 12) {
    to.railId = from.railId;
    to.planeId = from.planeId;
  }
  return to;
}

// Far above any plugin's maxRecvs, so that a test can pass too many buffers.
constexpr int kMostBuffers = 64;

}  // namespace

void setLogSink(LogSink sink) {
  const std::lock_guard lock(theLog().mutex);
  theLog().sink = std::move(sink);
}

ncclDebugLogger_t sinkLogger() { return logger; }

const char* resultName(ncclResult_t result) {
  static constexpr std::array kNames{"ncclSuccess",       "ncclUnhandledCudaError", "ncclSystemError",
                                     "ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
                                     "ncclRemoteError",   "ncclInProgress"};
  return static_cast<size_t>(result) < kNames.size() ? kNames[result] : "an unknown result";
}

NetClient::NetClient(const std::string& path, int version) : table_(load(path, version)) {}

NetClient::AnyTable NetClient::load(const std::string& path, int version) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(std::string("cannot load the plugin: ") + dlerror());

  std::string exported;
  for (int candidate = kNewestVersion; candidate >= kOldestVersion; --candidate) {
    const std::string suffix = "v" + std::to_string(candidate);
    const void* table = dlsym(library, ("ncclNetPlugin_" + suffix).c_str());
    if (table == nullptr) continue;
    if (version != 0 && version != candidate) {
      exported += " " + suffix;
      continue;
    }
    switch (candidate) {
      case 8:
        return static_cast<const ncclNet_v8_t*>(table);
      case 9:
        return static_cast<const ncclNet_v9_t*>(table);
      case 10:
        return static_cast<const ncclNet_v10_t*>(table);
      case 11:
        return static_cast<const ncclNet_v11_t*>(table);
      default:
        return static_cast<const ncclNet_v12_t*>(table);
    }
  }
  if (exported.empty()) throw std::runtime_error(path + " exports none of ncclNetPlugin_v8 to ncclNetPlugin_v12");
  throw std::runtime_error(path + " does not export ncclNetPlugin_v" + std::to_string(version) + ", only" + exported);
}

const char* NetClient::name() const {
  return std::visit([](auto net) { return net->name; }, table_);
}

void* NetClient::findSymbol(const char* symbol) const {
  Dl_info where{};
  const void* const table = std::visit([](const auto* one) -> const void* { return one; }, table_);
  void* const library = ::dladdr(table, &where) != 0 ? ::dlopen(where.dli_fname, RTLD_NOW | RTLD_NOLOAD) : nullptr;
  return library != nullptr ? ::dlsym(library, symbol) : nullptr;
}

bool NetClient::hasRegMrDmaBuf() const {
  return std::visit([](auto net) { return net->regMrDmaBuf != nullptr; }, table_);
}

bool NetClient::hasMakeVDevice() const {
  return std::visit(
      [](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 9) return net->makeVDevice != nullptr;
        return false;
      },
      table_);
}

ncclResult_t NetClient::init(uint64_t commId, int trafficClass) {
  config_.trafficClass = trafficClass;
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 11) {
          return net->init(&context_, commId, &config_, logger_, profiler_);
        } else if constexpr (Abi<decltype(net)>::kVersion == 10) {
          return net->init(logger_, profiler_);
        } else {
          return net->init(logger_);
        }
      },
      table_);
}

ncclResult_t NetClient::finalize() {
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 11) return net->finalize(context_);
        return ncclSuccess;
      },
      table_);
}

ncclResult_t NetClient::setNetAttr(ncclNetAttr_v12_t attr) {
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 11) {
          if (net->setNetAttr != nullptr) return net->setNetAttr(context_, &attr);
        }
        return ncclSuccess;
      },
      table_);
}

ncclResult_t NetClient::devices(int* count) {
  return std::visit([&](auto net) { return net->devices(count); }, table_);
}

ncclResult_t NetClient::getProperties(int dev, ncclNetProperties_v12_t* props) {
  return std::visit(
      [&](auto net) {
        typename Abi<decltype(net)>::Properties own;
        std::memset(&own, 0xa5, sizeof own);
        const ncclResult_t result = net->getProperties(dev, &own);
        if (result == ncclSuccess) *props = widen<Abi<decltype(net)>::kVersion>(own, dev);
        return result;
      },
      table_);
}

ncclResult_t NetClient::makeVDevice(int* dev, const std::vector<int>& members) {
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 9) {
          if (net->makeVDevice == nullptr) return ncclInternalError;
          typename Abi<decltype(net)>::Members own{static_cast<int>(members.size()), {}};
          if (members.size() > std::size(own.devs)) return ncclInvalidArgument;
          std::copy(members.begin(), members.end(), own.devs);
          return net->makeVDevice(dev, &own);
        }
        return ncclInternalError;
      },
      table_);
}

ncclResult_t NetClient::listen(int dev, void* handle, void** listenComm) {
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 11) {
          return net->listen(context_, dev, handle, listenComm);
        } else {
          return net->listen(dev, handle, listenComm);
        }
      },
      table_);
}

ncclResult_t NetClient::connect(int dev, void* handle, void** sendComm) {
  ncclNetDeviceHandle_v12_t* unused = nullptr;
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 11) {
          return net->connect(context_, dev, handle, sendComm, &unused);
        } else if constexpr (Abi<decltype(net)>::kVersion == 10) {
          return net->connect(dev, &config_, handle, sendComm, &unused);
        } else {
          return net->connect(dev, handle, sendComm, &unused);
        }
      },
      table_);
}

ncclResult_t NetClient::accept(void* listenComm, void** recvComm) {
  ncclNetDeviceHandle_v12_t* unused = nullptr;
  return std::visit([&](auto net) { return net->accept(listenComm, recvComm, &unused); }, table_);
}

ncclResult_t NetClient::closeSend(void* sendComm) {
  return std::visit([&](auto net) { return net->closeSend(sendComm); }, table_);
}

ncclResult_t NetClient::closeRecv(void* recvComm) {
  return std::visit([&](auto net) { return net->closeRecv(recvComm); }, table_);
}

ncclResult_t NetClient::closeListen(void* listenComm) {
  return std::visit([&](auto net) { return net->closeListen(listenComm); }, table_);
}

ncclResult_t NetClient::regMr(void* comm, void* data, size_t size, int type, void** mr) {
  return std::visit([&](auto net) { return net->regMr(comm, data, size, type, mr); }, table_);
}

ncclResult_t NetClient::regMrDmaBuf(void* comm, void* data, size_t size, int type, uint64_t offset, int fd, void** mr) {
  if (!hasRegMrDmaBuf()) return ncclInternalError;
  return std::visit([&](auto net) { return net->regMrDmaBuf(comm, data, size, type, offset, fd, mr); }, table_);
}

ncclResult_t NetClient::deregMr(void* comm, void* mr) {
  return std::visit([&](auto net) { return net->deregMr(comm, mr); }, table_);
}

ncclResult_t NetClient::isend(void* sendComm, void* data, size_t size, int tag, void* mr, void** request) {
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 10) {
          return net->isend(sendComm, data, size, tag, mr, profilerParent_, request);
        } else if constexpr (Abi<decltype(net)>::kVersion == 9) {
          return net->isend(sendComm, data, size, tag, mr, request);
        } else {
          if (size > INT_MAX) return ncclInvalidArgument;
          return net->isend(sendComm, data, static_cast<int>(size), tag, mr, request);
        }
      },
      table_);
}

ncclResult_t NetClient::irecv(void* recvComm, int n, void** data, size_t* sizes, int* tags, void** mrs,
                              void** request) {
  if (n > kMostBuffers) return ncclInvalidArgument;
  return std::visit(
      [&](auto net) {
        if constexpr (Abi<decltype(net)>::kVersion >= 10) {
          std::array<void*, kMostBuffers> events;
          std::fill_n(events.begin(), std::max(n, 1), profilerParent_);
          return net->irecv(recvComm, n, data, sizes, tags, mrs, events.data(), request);
        } else if constexpr (Abi<decltype(net)>::kVersion == 9) {
          return net->irecv(recvComm, n, data, sizes, tags, mrs, request);
        } else {
          std::array<int, kMostBuffers> narrow{};
          for (int i = 0; i < n; ++i) {
            if (sizes[i] > INT_MAX) return ncclInvalidArgument;
            narrow[i] = static_cast<int>(sizes[i]);
          }
          return net->irecv(recvComm, n, data, narrow.data(), tags, mrs, request);
        }
      },
      table_);
}

ncclResult_t NetClient::iflush(void* recvComm, int n, void** data, int* sizes, void** mrs, void** request) {
  return std::visit([&](auto net) { return net->iflush(recvComm, n, data, sizes, mrs, request); }, table_);
}

ncclResult_t NetClient::test(void* request, int* done, int* sizes) {
  return std::visit([&](auto net) { return net->test(request, done, sizes); }, table_);
}

}  // namespace braid::driver
