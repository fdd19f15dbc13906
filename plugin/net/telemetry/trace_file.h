#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/descriptor.h"
#include "common/log.h"
#include "net/telemetry/record_queue.h"

namespace braid::telemetry {

// The writer of a process's trace. It has a thread of its own, since a write to a shared file system can take seconds.
class TraceFile {
 public:
  // Makes the folder if need be. Throws if it cannot write there.
  TraceFile(const std::string& folder, uint64_t mostBytes, const Identity& self, Log& log);
  ~TraceFile();
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;

  const std::string& path() const { return path_; }

  // From any thread. It never waits.
  void add(const MessageRecord& record) { queue_.push(record); }

  // Both wait until what has been added is in the file, but for two seconds at most.
  void flush();
  void flushForExit();

 private:
  void writeUntilStopped();
  void writeQueued(bool exited);
  void writeHeader();
  void writeAt(uint64_t offset, const void* data, size_t bytes) const;

  const Identity self_;
  const std::string path_;
  const Descriptor file_;
  Log& log_;
  RecordQueue queue_;

  // The writer's.
  TraceHeader header_;
  std::vector<MessageRecord> batch_;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t flushesWanted_ = 0;
  uint64_t flushesDone_ = 0;
  bool exited_ = false;
  bool stopping_ = false;
  std::thread writer_;
};

}  // namespace braid::telemetry
