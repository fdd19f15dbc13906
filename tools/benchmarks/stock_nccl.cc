// Presents one of NCCL's own transports as an ncclNet v12 plugin, so that `braid bench` can drive it on a machine
// without a GPU. Needs an unstripped x86-64 libnccl, 2.30 or later (conda-forge's is).
//
//   STOCK_NCCL_LIB=DIR/lib/libnccl.so.2 STOCK_NCCL_NET=ncclNetIb braid bench --plugin libnccl-net-stock.so
//
// The other transport is ncclNetSocket. conda-forge's build also wants LD_PRELOAD=DIR/lib/libstdc++.so.6.
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "fabric/stock_library.h"

extern "C" {
// The name and 21 functions of ncclNet v12. Only copied here, so their types do not matter.
void* ncclNetPlugin_v12[22];
}

namespace {

// A library's constructor has no way to return an error.
[[noreturn]] void die(const char* what, const char* detail) {
  std::fprintf(stderr, "stock-nccl: %s: %s\n", what, detail);
  std::_Exit(2);
}

// The socket transport asks for the current GPU only to name its threads; answer "device 0".
void stubCudaGetDevice(void* function) {
  constexpr unsigned char kCode[] = {0xc7, 0x07, 0, 0, 0, 0, 0x31, 0xc0, 0xc3};  // *rdi = 0; return 0
  constexpr uintptr_t kPage = 4096;
  void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(function) & ~(kPage - 1));
  if (mprotect(page, 2 * kPage, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) die("cannot patch", "cudaGetDevice");
  std::memcpy(function, kCode, sizeof kCode);
}

__attribute__((constructor)) void load() {
  const char* path = std::getenv("STOCK_NCCL_LIB");
  const char* net = std::getenv("STOCK_NCCL_NET");
  if (path == nullptr) die("STOCK_NCCL_LIB is unset", "set it to the path of libnccl.so.2");
  if (net == nullptr) die("STOCK_NCCL_NET is unset", "set it to ncclNetIb or ncclNetSocket");
  try {
    const braid::fabric::StockLibrary library(path);
    std::memcpy(ncclNetPlugin_v12, library.find(net), sizeof ncclNetPlugin_v12);
    stubCudaGetDevice(library.find("cudaGetDevice"));
  } catch (const std::exception& error) {
    die("STOCK_NCCL_LIB", error.what());
  }
}

}  // namespace
