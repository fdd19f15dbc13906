#include "common/error.h"

#include <sys/resource.h>

#include <cerrno>
#include <system_error>

namespace braid {

Error Error::from(const std::exception& caught) {
  const auto* ours = dynamic_cast<const Error*>(&caught);
  return ours != nullptr ? *ours : Error(Fault::kSystem, "{}", caught.what());
}

std::string describeErrno(int code) {
  std::string description = std::generic_category().message(code);
  if (rlimit limit{}; code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    description += text(" (the limit is {}; raise it with `ulimit -n`, or lower BRAID_LANES)", limit.rlim_cur);
  }
  if (code == ENFILE) description += " (the host's limit; raise it with `sysctl fs.file-max`)";
  return description;
}

void throwErrno(const char* action) {
  const int code = errno;
  throw Error(Fault::kSystem, "cannot {}: {}", action, describeErrno(code));
}

}  // namespace braid
