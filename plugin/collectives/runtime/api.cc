// Checks the arguments of braid/braid.h, and turns exceptions into results.
#pragma GCC visibility push(default)
#include "braid/braid.h"
#pragma GCC visibility pop

#include <algorithm>

#include "collectives/runtime/collective_comm.h"
#include "collectives/shim/comm_table.h"
#include "collectives/shim/hooks.h"

using namespace braid;
using namespace braid::collective;

struct braidComm {
  std::shared_ptr<CollectiveComm> communicator;
};

namespace {

thread_local std::string lastError;

braidResult_t guarded(const char* function, const auto& action) noexcept {
  try {
    action();
    return braidSuccess;
  } catch (const std::exception& error) {
    lastError = text("{}: {}", function, error.what());
    return static_cast<braidResult_t>(ncclResultOf(error));
  }
}

template <typename Value>
Value* given(Value* pointer, const char* name) {
  if (pointer == nullptr) throw Error(Fault::kUsage, "{} is null; pass one", name);
  return pointer;
}

CollectiveComm& of(braidComm_t comm) { return *given(comm, "comm")->communicator; }

Type typeOf(int number) {
  if (const std::optional<Type> type = typeNumbered(number)) return *type;
  throw Error(Fault::kUsage, "the type is {}; pass an ncclDataType_t from ncclInt8 to ncclFloat8e5m2", number);
}

Operands operandsOf(const void* input, void* output, size_t count, int type) {
  if (count == 0) return {nullptr, nullptr, 0, typeOf(type)};
  return {static_cast<const std::byte*>(given(input, "input")), static_cast<std::byte*>(given(output, "output")), count,
          typeOf(type)};
}

UnevenOperands::Side sideOf(const void* buffer, const size_t* counts, const size_t* offsets, size_t ranks) {
  given(counts, "a list of counts");
  given(offsets, "a list of offsets");
  UnevenOperands::Side side{{counts, counts + ranks}, {offsets, offsets + ranks}};
  if (std::ranges::max(side.counts) > 0) given(buffer, "a buffer");
  return side;
}

cu::Stream streamOf(CUstream_st* stream) { return reinterpret_cast<cu::Stream>(stream); }

}  // namespace

const char* braidGetLastError() { return lastError.c_str(); }

braidResult_t braidCommCreate(braidComm_t* comm, ncclComm* nccl) {
  return guarded(__func__, [&] {
    *given(comm, "comm") = nullptr;
    *comm = new braidComm{std::make_shared<CollectiveComm>(given(nccl, "nccl"), Environment::ofProcess())};
  });
}

braidResult_t braidCommDestroy(braidComm_t comm) {
  delete comm;
  return braidSuccess;
}

braidResult_t braidAllToAll(const void* input, void* output, size_t count, int type, braidComm_t comm,
                            CUstream_st* stream) {
  return guarded(__func__, [&] { of(comm).allToAll(operandsOf(input, output, count, type), streamOf(stream)); });
}

braidResult_t braidAllToAllV(const void* input, const size_t* sendCounts, const size_t* sendOffsets, void* output,
                             const size_t* receiveCounts, const size_t* receiveOffsets, size_t largestCount, int type,
                             braidComm_t comm, CUstream_st* stream) {
  return guarded(__func__, [&] {
    const size_t ranks = of(comm).ranks();
    of(comm).allToAll(UnevenOperands{static_cast<const std::byte*>(input),
                                     sideOf(input, sendCounts, sendOffsets, ranks), static_cast<std::byte*>(output),
                                     sideOf(output, receiveCounts, receiveOffsets, ranks), typeOf(type), largestCount},
                      streamOf(stream));
  });
}

braidResult_t braidScheduleLoad(braidSchedule_t* schedule, const char* path, braidComm_t comm) {
  return guarded(__func__, [&] {
    *given(schedule, "schedule") = nullptr;
    *schedule = reinterpret_cast<braidSchedule_t>(&of(comm).load(given(path, "path")));
  });
}

braidResult_t braidScheduleFind(braidSchedule_t* schedule, const char* name, braidComm_t comm) {
  return guarded(__func__, [&] {
    *given(schedule, "schedule") = nullptr;
    *schedule = reinterpret_cast<braidSchedule_t>(&of(comm).find(given(name, "name")));
  });
}

const char* braidScheduleName(size_t index, braidComm_t comm) {
  const char* name = nullptr;
  guarded(__func__, [&] {
    const std::vector<const CollectiveAlgorithm*> contenders = of(comm).contenders();
    if (index < contenders.size()) name = contenders[index]->name.c_str();
  });
  return name;
}

braidResult_t braidScheduleRun(braidSchedule_t schedule, const void* input, void* output, size_t count, int type,
                               braidComm_t comm, CUstream_st* stream) {
  return guarded(__func__, [&] {
    of(comm).run(reinterpret_cast<const CollectiveAlgorithm*>(given(schedule, "schedule")),
                 operandsOf(input, output, count, type), streamOf(stream));
  });
}

braidResult_t braidCommAbort(braidComm_t comm) {
  return guarded(__func__, [&] { of(comm).abort(); });
}

braidResult_t braidWindowRegister(int* window, void* memory, size_t bytes, braidComm_t comm) {
  return guarded(__func__, [&] {
    *given(window, "window") = -1;
    *window = of(comm).registerWindow({static_cast<std::byte*>(memory), bytes});
  });
}

braidResult_t braidWindowDeregister(int window, braidComm_t comm) {
  return guarded(__func__, [&] { of(comm).offload().deregisterWindow(window); });
}

braidResult_t braidDeviceGet(braidDevice** device, braidComm_t comm) {
  return guarded(__func__, [&] {
    *given(device, "device") = nullptr;
    *device = of(comm).device();
  });
}

braidResult_t braidPut(int peer, int to, size_t toOffset, int from, size_t fromOffset, size_t bytes, braidComm_t comm) {
  return guarded(__func__, [&] { of(comm).offload().put(peer, to, toOffset, from, fromOffset, bytes); });
}

braidResult_t braidSignal(int peer, int index, uint64_t value, braidComm_t comm) {
  return guarded(__func__, [&] { of(comm).offload().signal(peer, index, value); });
}

braidResult_t braidWait(int source, int index, uint64_t value, braidComm_t comm) {
  return guarded(__func__, [&] { of(comm).offload().wait(source, index, value); });
}

braidResult_t braidQuiet(braidComm_t comm) {
  return guarded(__func__, [&] { of(comm).offload().quiet(); });
}

braidResult_t braidSetRouting(int on) {
  return guarded(__func__, [&] {
    if (on != 0) installHooks();
    CommTable::get().setRouting(on != 0 || areHooksPreloaded());
  });
}
