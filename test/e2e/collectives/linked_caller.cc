// A library that is linked with NCCL, as PyTorch's is, where collective-job itself looks NCCL's functions up.
#include <dlfcn.h>

#include <cstddef>

extern "C" {

int ncclAlltoAll(const void* input, void* output, size_t count, int type, void* comm, void* stream);

int linkedAlltoAll(const void* input, void* output, size_t count, int type, void* comm, void* stream) {
  return ncclAlltoAll(input, output, count, type, comm, stream);
}

// Only this library's own scope has that function, so the loader must see who is asking.
int linkedFindsItsOwnScope() { return ::dlsym(RTLD_DEFAULT, "linkedAlltoAll") != nullptr ? 0 : 1; }

}  // extern "C"
