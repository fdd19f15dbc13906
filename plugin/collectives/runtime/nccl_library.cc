#include "collectives/runtime/nccl_library.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <thread>

#include "collectives/runtime/library_log.h"
#include "nccl/common.h"

namespace braid::collective {
namespace {

constexpr int kBytes = static_cast<int>(Type::kUint8);
constexpr const char* kLandmark = "ncclGetVersion";  // which the shim does not define

void* findLibrary() {
  for (void* const landmark : findLoadedSymbols(kLandmark)) {
    Dl_info symbol{};
    link_map* owner = nullptr;  // the program's own has an empty name, which dlopen takes too
    if (::dladdr1(landmark, &symbol, reinterpret_cast<void**>(&owner), RTLD_DL_LINKMAP) == 0) continue;
    if (void* const library = ::dlopen(owner->l_name, RTLD_LAZY | RTLD_NOLOAD)) return library;
  }
  return nullptr;
}

template <typename Signature>
Signature* optional(const char* name) {
  return reinterpret_cast<Signature*>(findNcclFunction(name));
}

template <typename Signature>
Signature* required(const char* name) {
  if (auto* const function = optional<Signature>(name)) return function;
  throw Error(Fault::kUsage, "this program has loaded no NCCL with {}; link it with libnccl.so.2", name);
}

}  // namespace

// PyTorch loads NCCL without making its symbols global, as NCCL does its plugins, and some programs hold it themselves.
std::vector<void*> findLoadedSymbols(const char* name) {
  std::vector<std::string> files;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &files);
  std::vector<void*> symbols;
  for (const std::string& file : files) {
    void* const user = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (user == nullptr) continue;
    if (void* const symbol = loadersDlsym()(user, name)) symbols.push_back(symbol);
    ::dlclose(user);
  }
  return symbols;
}

void* findNcclFunction(const char* name) {
  static std::atomic<void*> library;
  if (library == nullptr) library = findLibrary();
  return library == nullptr ? nullptr : loadersDlsym()(library, name);
}

bool isNcclInProgram() {
  Dl_info symbol{};
  link_map* owner = nullptr;
  return ::dladdr1(findNcclFunction(kLandmark), &symbol, reinterpret_cast<void**>(&owner), RTLD_DL_LINKMAP) != 0 &&
         *owner->l_name == '\0';
}

int NcclFunction::refuse() const {
  libraryLog().warnOnce(text("the program calls {}, which its NCCL lacks; use a newer NCCL", name_));
  return ncclInvalidUsage;
}

int ncclResultOf(const std::exception& error) {
  const Fault fault = Error::from(error).fault();
  return fault == Fault::kUsage ? ncclInvalidUsage : fault == Fault::kRemote ? ncclRemoteError : ncclSystemError;
}

struct NcclCalls::Functions {
  using Query = int(ncclComm*, int*);
  using PointToPoint = int(void*, size_t, int type, int peer, ncclComm*, cu::Stream);
  using Gathering = int(const void*, void*, size_t, int type, ncclComm*, cu::Stream);

  static const Functions& get() {
    static const Functions kFunctions;
    return kFunctions;
  }

  Query* rank = required<Query>("ncclCommUserRank");
  Query* ranks = required<Query>("ncclCommCount");
  Query* device = required<Query>("ncclCommCuDevice");
  Query* state = required<Query>("ncclCommGetAsyncError");
  PointToPoint* send = required<PointToPoint>("ncclSend");
  PointToPoint* receive = required<PointToPoint>("ncclRecv");
  Gathering* allGather = required<Gathering>("ncclAllGather");
  Gathering* allToAll = optional<Gathering>("ncclAlltoAll");  // from NCCL 2.28
  int (*groupStart)() = required<int()>("ncclGroupStart");
  int (*groupEnd)() = required<int()>("ncclGroupEnd");
  const char* (*describe)(int) = required<const char*(int)>("ncclGetErrorString");
};

NcclCalls::NcclCalls(ncclComm* comm, const std::atomic<bool>& aborted)
    : nccl_(Functions::get()), comm_(comm), aborted_(aborted) {
  check(nccl_.rank(comm, &rank_));
  check(nccl_.ranks(comm, &ranks_));
  check(nccl_.device(comm, &device_));
}

void NcclCalls::exchange(std::span<const P2pMessage> messages, cu::Stream stream) const {
  check(nccl_.groupStart());
  int result = ncclSuccess;
  for (const P2pMessage& message : messages) {
    result =
        (message.sends ? nccl_.send : nccl_.receive)(message.data, message.bytes, kBytes, message.peer, comm_, stream);
    if (result != ncclSuccess && result != ncclInProgress) break;
  }
  const int ending = nccl_.groupEnd();  // also after a failure, or the caller's next calls would join the group
  if (result != ncclInProgress) check(result);
  settle(ending);
}

int NcclCalls::asyncError(int* state) const { return nccl_.state(comm_, state); }

void NcclCalls::allToAll(const Operands& operands, cu::Stream stream) const {
  if (nccl_.allToAll == nullptr) return exchange(messagesOf(operands, ranks_), stream);
  settle(
      nccl_.allToAll(operands.input, operands.output, operands.count, static_cast<int>(operands.type), comm_, stream));
}

void NcclCalls::allGatherInPlace(std::byte* all, size_t bytesEach, cu::Stream stream) const {
  settle(nccl_.allGather(all + rank_ * bytesEach, all, bytesEach, kBytes, comm_, stream));
}

void NcclCalls::settle(int result) const {
  while (result == ncclInProgress) {
    std::this_thread::yield();
    if (aborted_) throw Error(Fault::kUsage, "the communicator was aborted; destroy it");
    check(asyncError(&result));
  }
  check(result);
}

void NcclCalls::check(int result) const {
  if (result == ncclSuccess) return;
  const bool misuse = result == ncclInvalidArgument || result == ncclInvalidUsage;
  throw Error(misuse                      ? Fault::kUsage
              : result == ncclRemoteError ? Fault::kRemote
                                          : Fault::kSystem,
              "NCCL failed: {}; NCCL_DEBUG=INFO tells more", nccl_.describe(result));
}

}  // namespace braid::collective
