#include "gpu/driver.h"

#include <dlfcn.h>

#include "base/error.h"

namespace braid::gpu {

Driver Driver::attach(const std::string& file) {
  void* handle = ::dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (handle == nullptr) {
    throw Error(Fault::kSystem, "this process has not loaded {}; GPU memory needs NVIDIA's driver under that name",
                printable(file));
  }
  const auto bind = [&]<typename Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(::dlsym(handle, name));
    if (function == nullptr) throw Error(Fault::kSystem, "{} has no {}; update NVIDIA's driver", printable(file), name);
  };

  Driver driver{};
  bind(driver.getErrorName, "cuGetErrorName");
  bind(driver.pointerGetAttribute, "cuPointerGetAttribute");
  bind(driver.deviceGet, "cuDeviceGet");
  bind(driver.primaryRetain, "cuDevicePrimaryCtxRetain");
  bind(driver.primaryRelease, "cuDevicePrimaryCtxRelease_v2");
  bind(driver.contextCreate, "cuCtxCreate_v2");
  bind(driver.contextDestroy, "cuCtxDestroy_v2");
  bind(driver.pushContext, "cuCtxPushCurrent_v2");
  bind(driver.popContext, "cuCtxPopCurrent_v2");
  bind(driver.exchangeCaptureMode, "cuThreadExchangeStreamCaptureMode");
  bind(driver.streamCreate, "cuStreamCreate");
  bind(driver.streamDestroy, "cuStreamDestroy_v2");
  bind(driver.eventCreate, "cuEventCreate");
  bind(driver.eventDestroy, "cuEventDestroy_v2");
  bind(driver.eventRecord, "cuEventRecord");
  bind(driver.eventQuery, "cuEventQuery");
  bind(driver.hostAlloc, "cuMemHostAlloc");
  bind(driver.hostFree, "cuMemFreeHost");
  bind(driver.copyToDevice, "cuMemcpyHtoDAsync_v2");
  bind(driver.copyToHost, "cuMemcpyDtoHAsync_v2");
  bind(driver.copyPitched, "cuMemcpy2DAsync_v2");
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
