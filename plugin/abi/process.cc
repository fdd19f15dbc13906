#include "abi/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <tuple>

#include "abi/encryption.h"
#include "abi/process_tuning.h"
#include "common/background_writer.h"
#include "common/system.h"

namespace braid::nccl {
namespace {

// The engine is never destroyed: NCCL's threads may still be calling it while the process exits.
std::atomic<Engine*> theEngine{nullptr};
std::atomic<ncclDebugLogger_t> theLogger{nullptr};
std::atomic<bool> loggerCameInLibrary{false};
constexpr SteadyClock kClock;
std::mutex attachMutex;
int clients = 0;
pid_t owner = 0;
thread_local std::pair<uint64_t, int> newestTrafficClass{0, -1};

bool isInLibrary(ncclDebugLogger_t logger) {
  Dl_info where;
  return ::dladdr(reinterpret_cast<void*>(logger), &where) != 0;
}

bool ncclShowsWarnings() {
  const char* const level = std::getenv("NCCL_DEBUG");
  return level != nullptr && std::ranges::count(std::array{"warn", "info", "abort", "trace"}, lowercase(level)) != 0;
}

// A pipe that is full or closed must neither hold up a failover, nor end the job. The wait is for a quick exit.
void printLine(const std::string& line, Duration patience) {
  static const auto& writer =
      *new std::shared_ptr(std::make_shared<BackgroundWriter>("braid-alert", [](std::string_view lines) {
        std::ignore = ::write(STDERR_FILENO, lines.data(), lines.size());  // there is nowhere left to complain
      }));
  if (writer->append(text("{}:{} {}\n", printable(hostName()), ::getpid(), line))) writer->flush(patience);
}

void writeLine(Severity severity, unsigned long subsystem, const std::string& line) {
  if (severity == Severity::kAlert && !ncclShowsWarnings()) printLine(line, std::chrono::milliseconds(10));
  const ncclDebugLogger_t logger = theLogger.load();
  // Braid stays loaded when NCCL does not.
  if (logger == nullptr || (loggerCameInLibrary && !isInLibrary(logger))) return;
  if (severity != Severity::kInfo) {
    logger(NCCL_LOG_WARN, NCCL_ALL, "braid", 0, "%s", line.c_str());
  } else {
    logger(NCCL_LOG_INFO, NCCL_INIT | subsystem, "braid", 0, "%s", line.c_str());
  }
}

void onExit(int status, void* /*argument*/) {
  if (!loggerCameInLibrary) theLogger = nullptr;  // an interpreter's callback, which is gone by now
  // A forked child has the parent's connections, but none of its threads.
  if (::getpid() != owner) return;
  guarded([status] {
    engine().prepareForExit(/*succeeded=*/status == EXIT_SUCCESS);
    // Not in NCCL's log, which would hide it, or make a warning of it.
    if (const std::string summary = engine().summary(); !summary.empty())
      printLine("NET/Braid: " + printable(summary), std::chrono::seconds(1));
  });
}

Engine* makeEngine() {
  const auto sink = [](Severity severity, const std::string& line) { writeLine(severity, NCCL_NET, line); };
  auto made = std::make_unique<Engine>(Environment::ofProcess(), sink, kClock, std::nullopt, nullptr,
                                       TunerLabel{describeProcessTuning(), digestOfProcessTuning()});
  if (made->fellBackToTcp() && encryptsSockets(reinterpret_cast<const void*>(theLogger.load()))) {
    throw Error(
        Fault::kUsage,
        "this NCCL is built to encrypt its sockets, and Braid's TCP is not encrypted; run without Braid, or set "
        "BRAID_TRANSPORT=tcp to accept plain TCP");
  }
  return made.release();
}

void warn(const char* what) noexcept {
  try {
    say(Severity::kWarning, NCCL_ALL, what);
  } catch (const std::bad_alloc&) {
    return;  // the result code must do
  }
}

}  // namespace

void attach(ncclDebugLogger_t logger, bool counted) {
  useLogger(logger);
  const std::lock_guard lock(attachMutex);
  if (theEngine.load() == nullptr) {
    theEngine = starting("Braid", makeEngine);
    owner = ::getpid();
    ::on_exit(onExit, nullptr);
    ::pthread_atfork(nullptr, nullptr, [] { theEngine.load()->onFork(); });
  } else if (::getpid() != owner) {
    throw Error(Fault::kUsage, "Braid was started before this process was forked; start workers with spawn instead");
  }
  if (clients == 0) engine().devices().uncountFused();
  if (counted) ++clients;
}

void detach() {
  const std::lock_guard lock(attachMutex);
  --clients;
}

Engine& engine() {
  Engine* const made = theEngine.load(std::memory_order_acquire);
  if (made == nullptr) throw Error(Fault::kUsage, "init must succeed before any other call");
  return *made;
}

void noteTrafficClass(uint64_t commId, int trafficClass) { newestTrafficClass = {commId, trafficClass}; }

int trafficClassOf(uint64_t commId) { return newestTrafficClass.first == commId ? newestTrafficClass.second : -1; }

void useLogger(ncclDebugLogger_t logger) {
  if (logger == nullptr) return;  // the offload engine has none, and shares NCCL's
  const std::lock_guard lock(attachMutex);
  theLogger = logger;
  loggerCameInLibrary = isInLibrary(logger);
}

void say(Severity severity, unsigned long subsystem, std::string_view words) {
  writeLine(severity, subsystem, "NET/Braid: " + printable(words));
}

void showStartFailure(const char* part, const Error& error) {
  if (!ncclShowsWarnings() || theLogger.load() == nullptr) {
    std::fprintf(stderr, "%s cannot start: %s\n", part, printable(error.what()).c_str());
  }
}

ncclResult_t reportFailure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    warn(error.what());
    if (error.fault() == Fault::kUsage) return ncclInvalidUsage;
    return error.fault() == Fault::kRemote ? ncclRemoteError : ncclSystemError;
  } catch (const std::exception& error) {
    warn(error.what());
    return ncclSystemError;
  } catch (...) {
    warn("an exception of unknown type");
    return ncclInternalError;
  }
}

}  // namespace braid::nccl
