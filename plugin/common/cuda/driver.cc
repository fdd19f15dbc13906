#include "common/cuda/driver.h"

#include <dlfcn.h>

#include "common/error.h"

namespace braid::gpu {

LoadedDriver::LoadedDriver(const std::string& file)
    : file_(printable(file)), handle_(::dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD)) {
  if (handle_ != nullptr) return;
  throw Error(Fault::kSystem, "this process has not loaded {}; GPU memory needs NVIDIA's driver under that name",
              file_);
}

void* LoadedDriver::find(const char* name) const {
  if (void* const function = ::dlsym(handle_, name)) return function;
  throw Error(Fault::kSystem, "{} has no {}; update NVIDIA's driver", file_, name);
}

Driver Driver::attach(const std::string& file) {
  const LoadedDriver library(file);
  Driver driver{};
  library.bind(driver.getErrorName, "cuGetErrorName");
  library.bind(driver.pointerGetAttribute, "cuPointerGetAttribute");
  library.bind(driver.deviceGet, "cuDeviceGet");
  library.bind(driver.primaryRetain, "cuDevicePrimaryCtxRetain");
  library.bind(driver.primaryRelease, "cuDevicePrimaryCtxRelease_v2");
  library.bind(driver.contextCreate, "cuCtxCreate_v2");
  library.bind(driver.contextDestroy, "cuCtxDestroy_v2");
  library.bind(driver.pushContext, "cuCtxPushCurrent_v2");
  library.bind(driver.popContext, "cuCtxPopCurrent_v2");
  library.bind(driver.exchangeCaptureMode, "cuThreadExchangeStreamCaptureMode");
  library.bind(driver.streamCreate, "cuStreamCreate");
  library.bind(driver.streamDestroy, "cuStreamDestroy_v2");
  library.bind(driver.eventCreate, "cuEventCreate");
  library.bind(driver.eventDestroy, "cuEventDestroy_v2");
  library.bind(driver.eventRecord, "cuEventRecord");
  library.bind(driver.eventQuery, "cuEventQuery");
  library.bind(driver.memoryInfo, "cuMemGetInfo_v2");
  library.bind(driver.hostAlloc, "cuMemHostAlloc");
  library.bind(driver.hostFree, "cuMemFreeHost");
  library.bind(driver.copyToDevice, "cuMemcpyHtoDAsync_v2");
  library.bind(driver.copyToHost, "cuMemcpyDtoHAsync_v2");
  library.bind(driver.copyPitched, "cuMemcpy2DAsync_v2");
  return driver;
}

std::string Driver::nameOf(cu::Result result) const {
  const char* name = nullptr;
  return getErrorName(result, &name) == cu::kSuccess ? name : text("CUDA error {}", result);
}

void Driver::check(cu::Result result, const char* action) const {
  if (result != cu::kSuccess) throw Error(Fault::kSystem, "cannot {}: {}", action, nameOf(result));
}

}  // namespace braid::gpu
