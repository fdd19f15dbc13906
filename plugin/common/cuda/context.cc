#include "common/cuda/context.h"

namespace braid::gpu {

InContext::InContext(const Driver& driver, cu::Context context)
    : driver_(driver), pushed_(driver.pushContext(context) == cu::kSuccess), outside_(driver) {}

InContext::~InContext() {
  cu::Context popped = nullptr;
  if (pushed_) driver_.popContext(&popped);
}

PrivateContext::PrivateContext(const Driver& driver, int ordinal) : driver_(driver) {
  const OutsideCapture outside(driver_);
  int device = 0;
  driver_.check(driver_.deviceGet(&device, ordinal), "find the GPU");
  driver_.check(driver_.contextCreate(&context_, 0, device), "create a CUDA context");
  cu::Context popped = nullptr;
  driver_.popContext(&popped);  // creating it made it current
}

PrivateContext::~PrivateContext() {
  const OutsideCapture outside(driver_);
  driver_.contextDestroy(context_);
}

}  // namespace braid::gpu
