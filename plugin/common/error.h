// Failures that end an operation for good. "Not yet" is a return value, never an exception.
#pragma once

#include <exception>
#include <string>

#include "common/text.h"

namespace braid {

// Who is to blame; it decides the result code that NCCL sees.
enum class Fault {
  kSystem,  // this host
  kUsage,   // the caller or a setting
  kRemote,  // the peer or the fabric
};

// A copy shares nothing with its original, so it can be handed to another thread.
class Error : public std::exception {
 public:
  template <typename... Args>
  Error(Fault fault, fmt::format_string<Args...> pattern, Args&&... args)
      : fault_(fault), what_(formatPacked(pattern, fmt::make_format_args(args...))) {}

  // Any other exception, such as bad_alloc, is this host's fault.
  static Error from(const std::exception& caught);

  // The same failure, with "<context>: " before its text.
  Error within(std::string_view context) const { return {fault_, "{}: {}", context, what_}; }

  Fault fault() const { return fault_; }
  const char* what() const noexcept override { return what_.c_str(); }

 private:
  Fault fault_;
  std::string what_;
};

// Runs `action`, and names `context` in its error.
auto within(std::string_view context, const auto& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw error.within(context);
  }
}

// strerror, followed by the limit and the fix where the cause is a limit of this host.
std::string describeErrno(int code);

// For a system call that just failed: "cannot <action>: <errno>".
[[noreturn]] void throwErrno(const char* action);

}  // namespace braid
