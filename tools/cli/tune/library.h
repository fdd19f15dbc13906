#pragma once

#include <dlfcn.h>

#include <string>

#include "common/error.h"

namespace braid::tune {

// A library that stays loaded, as CUDA and NCCL expect.
class Library {
 public:
  Library(std::string file, std::string_view fix) : file_(std::move(file)), handle_(::dlopen(file_.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) throw Error(Fault::kUsage, "cannot load {}; {}", ::dlerror(), fix);
  }

  template <typename Signature>
  Signature* find(const char* name) const {
    void* const function = ::dlsym(handle_, name);
    if (function == nullptr) throw Error(Fault::kUsage, "{} has no {}; use a newer one", file_, name);
    return reinterpret_cast<Signature*>(function);
  }

 private:
  std::string file_;
  void* handle_;
};

}  // namespace braid::tune
