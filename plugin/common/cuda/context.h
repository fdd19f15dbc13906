// The CUDA contexts in which staging makes its calls.
#pragma once

#include "common/cuda/driver.h"

namespace braid::gpu {

// Keeps this thread's calls from spoiling a graph that the program is capturing.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Driver& driver) : driver_(driver) { driver_.exchangeCaptureMode(&mode_); }
  ~OutsideCapture() { driver_.exchangeCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  const Driver& driver_;
  int mode_ = cu::kCaptureRelaxed;
};

// Makes a context current.
class InContext {
 public:
  InContext(const Driver& driver, cu::Context context);
  ~InContext();
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;

 private:
  const Driver& driver_;
  bool pushed_;  // if not, the calls that follow fail and say why
  OutsideCapture outside_;
};

// A context that the program's work cannot hold up. It takes about 0.5 GB of GPU memory, and 0.1 s to make.
class PrivateContext {
 public:
  PrivateContext(const Driver& driver, int ordinal);
  ~PrivateContext();
  PrivateContext(const PrivateContext&) = delete;
  PrivateContext& operator=(const PrivateContext&) = delete;

  cu::Context get() const { return context_; }

 private:
  const Driver& driver_;
  cu::Context context_ = nullptr;
};

}  // namespace braid::gpu
