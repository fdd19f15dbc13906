// Failures that end an operation for good. "Not yet" is a return value, never an exception.
#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace braid {

// Who is to blame; it decides the result code that NCCL sees.
enum class Fault {
  kSystem,  // this host
  kUsage,   // the caller or a setting
  kRemote,  // the peer or the fabric
};

class Error : public std::runtime_error {
 public:
  template <typename... Args>
  Error(Fault fault, fmt::format_string<Args...> pattern, Args&&... args)
      : std::runtime_error(formatPacked(pattern, fmt::make_format_args(args...))), fault_(fault) {}

  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

// strerror, followed by the limit and the fix where the cause is a limit of this host.
std::string describeErrno(int code);

// For a system call that just failed: "cannot <action>: <errno>".
[[noreturn]] void throwErrno(const char* action);

}  // namespace braid
