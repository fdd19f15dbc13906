#include "collectives/runtime/library_log.h"

#include <unistd.h>

#include <cstdio>

#include "common/environment.h"
#include "common/system.h"

namespace braid::collective {

Log& libraryLog() {
  // Never destroyed: other threads may still be in a collective at exit.
  static Log* const kLog = [] {
    const std::string level = lowercase(Environment::ofProcess().get("NCCL_DEBUG"));
    const auto sink = [verbose = level == "info" || level == "trace"](Severity severity, const std::string& line) {
      const bool warns = severity == Severity::kWarning;
      if (!warns && !verbose) return;
      std::fputs(text("{}:{} {} {}\n", printable(hostName()), ::getpid(), warns ? "WARN" : "INFO", line).c_str(),
                 stderr);
    };
    return new Log(sink, "COLL/Braid: ");
  }();
  return *kLog;
}

}  // namespace braid::collective
