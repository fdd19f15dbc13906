// The driver's calls for modules and kernels. Whatever is loaded, the kernels are Braid's, written again for the CPU.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <string_view>
#include <thread>

#include "braid/trigger.h"
#include "collectives/kernels/arguments.h"
#include "machine.h"

namespace fakecuda {
namespace {

using braid::collective::ControlBlock;
using braid::collective::MemoryPiece;
using braid::collective::PieceTable;
using braid::collective::ServeArguments;
using Kernel = void (*)(const MemoryPiece&);

template <typename Number>
void add(const MemoryPiece& piece) {
  for (size_t i = 0; i < piece.bytes / sizeof(Number); ++i) {
    reinterpret_cast<Number*>(piece.to)[i] += reinterpret_cast<const Number*>(piece.from)[i];
  }
}

void copy(const MemoryPiece& piece) { std::memcpy(piece.to, piece.from, piece.bytes); }
void unsupported(const MemoryPiece& /*piece*/) { require(false, "16-bit floats are not simulated"); }

// The kernel of that name, a command at a time.
void serve(const ServeArguments& arguments) {
  using namespace braid::trigger;
  std::for_each_n(arguments.first, arguments.firstCount, copy);
  std::atomic_ref(arguments.control->doorbell) = arguments.call;
  for (uint64_t head = look(&arguments.control->done), bytes = 1; bytes != 0;
       std::atomic_ref(arguments.control->done) = ++head) {
    const braid::collective::CopyCommand& command = arguments.ring[head % (1 << arguments.shift)];
    for (;; std::this_thread::yield()) {
      if (look(&arguments.control->fault) == ControlBlock::kAbandoned) return;
      if ((look(&command.bytes) ^ lapOf(head, arguments.shift)) < kLapBit) break;
    }
    bytes = command.bytes % kLapBit;
    if (bytes == 0) continue;
    std::memcpy(reinterpret_cast<void*>(command.to % kLapBit), reinterpret_cast<void*>(command.from % kLapBit), bytes);
  }
}

CuResult launch(FakeStream* stream, const std::function<void()>& kernel) {
  issue(stream, [kernel](FakeStream* on) { enqueueKernel(on, kernel); });
  return kSuccess;
}

}  // namespace

extern "C" {

CuResult cuModuleLoadData(void** module, const void* /*image*/) {
  *module = &FakeMachine::get();
  return kSuccess;
}

CuResult cuModuleUnload(void* /*module*/) { return kSuccess; }

CuResult cuModuleGetFunction(Kernel* function, void* /*module*/, const char* name) {
  const std::map<std::string_view, Kernel> kernels{
      {"copy", copy},          {"sum_i8", add<uint8_t>}, {"sum_i32", add<uint32_t>}, {"sum_i64", add<uint64_t>},
      {"sum_f32", add<float>}, {"sum_f64", add<double>}, {"sum_f16", unsupported},   {"sum_bf16", unsupported},
      {"serve", nullptr}};
  *function = kernels.at(name);
  return kSuccess;
}

CuResult cuLaunchKernel(Kernel kernel, unsigned columns, unsigned rows, unsigned, unsigned, unsigned, unsigned,
                        unsigned, FakeStream* stream, void** parameters, void**) {
  require(columns > 0 && rows > 0 && rows <= PieceTable::kSize, "a grid does not fit");
  if (kernel == nullptr)
    return launch(stream, [arguments = *static_cast<ServeArguments*>(parameters[0])] { serve(arguments); });
  return launch(stream, [=, table = *static_cast<PieceTable*>(parameters[0])] {
    for (unsigned row = rows; row-- > 0;) kernel(table.pieces[row]);
  });
}

}  // extern "C"

}  // namespace fakecuda
