#include "net/telemetry/trace_file.h"

#include <sys/stat.h>

#include <cerrno>

#include "common/error.h"
#include "common/system.h"
#include "net/telemetry/files.h"
#include "net/telemetry/self.h"

namespace braid::telemetry {
namespace {

// A kill loses this much. With the queue's size, it also sets the most that is recorded: 1.3 million a second.
constexpr auto kWritePeriod = std::chrono::milliseconds(50);
constexpr size_t kQueuedRecords = 1 << 16;
constexpr size_t kBatchRecords = 1 << 11;
constexpr auto kFlushPatience = std::chrono::seconds(2);

std::string traceNameOf(const Identity& self) {
  return text("braid-{}-{}-{:016x}{}", fileSafeHost(self), self.pid, self.process, kTraceSuffix);
}

ClockPair readBothClocks() {
  return {stampOf(SteadyClock().now()), Duration(std::chrono::system_clock::now().time_since_epoch()).count()};
}

}  // namespace

TraceFile::TraceFile(const std::string& folder, uint64_t mostBytes, const Identity& self, Log& log)
    : self_(self),
      path_(folder + "/" + traceNameOf(self)),
      file_(createWithFolders(path_, ACCESSPERMS)),
      log_(log),
      queue_(kQueuedRecords),
      header_{.self = self,
              .started = readBothClocks(),
              .capacity = (mostBytes - sizeof(TraceHeader)) / sizeof(MessageRecord)},
      batch_(kBatchRecords) {
  header_.braidVersion.set(braidVersion());
  header_.bootId.set(readLine("/proc/sys/kernel/random/boot_id").value_or(""));
  writer_ = startThread("braid-trace", [this] { writeUntilStopped(); });
}

TraceFile::~TraceFile() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  writer_.join();
}

void TraceFile::flush() {
  if (!isThisProcess(self_)) return;
  std::unique_lock lock(mutex_);
  const uint64_t mine = ++flushesWanted_;
  changed_.notify_all();
  changed_.wait_for(lock, kFlushPatience, [&] { return flushesDone_ >= mine; });
}

void TraceFile::flushForExit() {
  {
    const std::lock_guard lock(mutex_);
    exited_ = true;
  }
  flush();
}

void TraceFile::writeUntilStopped() {
  try {
    writeHeader();
    for (bool last = false; !last;) {
      std::unique_lock lock(mutex_);
      const uint64_t wanted = flushesWanted_;
      const bool exited = exited_;
      last = stopping_;
      lock.unlock();
      writeQueued(exited);
      lock.lock();
      flushesDone_ = wanted;
      changed_.notify_all();
      changed_.wait_for(lock, kWritePeriod, [&] { return stopping_ || flushesWanted_ != wanted; });
    }
  } catch (const std::exception& error) {
    log_.warn("the trace {} ends here: {}; give BRAID_TRACE_DIR more room, or lower BRAID_TRACE_MB", path_,
              error.what());
    const std::lock_guard lock(mutex_);
    flushesDone_ = UINT64_MAX;
    changed_.notify_all();
  }
}

// No more than a queue's worth, so that the header keeps up however fast records come.
void TraceFile::writeQueued(bool exited) {
  const uint64_t before = header_.written;
  while (header_.written - before < kQueuedRecords) {
    const uint64_t place = header_.written % header_.capacity;
    const size_t most = std::min<uint64_t>(batch_.size(), header_.capacity - place);
    size_t count = 0;
    while (count < most && queue_.pop(batch_[count])) ++count;
    if (count == 0) break;
    writeAt(sizeof header_ + place * sizeof(MessageRecord), batch_.data(), count * sizeof(MessageRecord));
    header_.written += count;
  }
  if (header_.written == before && exited == (header_.exited != 0)) return;
  header_.exited = exited ? 1 : 0;
  writeHeader();
}

void TraceFile::writeHeader() {
  header_.dropped = queue_.dropped();
  header_.flushed = readBothClocks();
  writeAt(0, &header_, sizeof header_);
}

// The thread blocks SIGXFSZ like all signals, so ulimit -f is an error like any other.
void TraceFile::writeAt(uint64_t offset, const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::pwrite(file_.get(), static_cast<const std::byte*>(data) + done, bytes - done,
                                   static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) throwErrno("write to it");
    if (count > 0) done += count;
  }
}

}  // namespace braid::telemetry
