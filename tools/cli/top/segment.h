// Finding other processes' counters, through /proc.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>
#include <vector>

namespace braid::top {

// A descriptor of some process, which leads to a segment.
struct SegmentHolder {
  // Whether it still leads to the same one.
  bool holds() const;
  bool isStopped() const;
  // Its number in its own PID namespace.
  pid_t innerPid() const;
  bool sharesOurNetwork() const;

  pid_t pid = 0;
  std::string link;  // /proc/PID/fd/N
  ino_t inode = 0;
  uid_t user = 0;  // the segment's
};

// Of those that this user may look into.
std::vector<SegmentHolder> holdersIn(pid_t pid);
std::vector<pid_t> allPids();

// Mapped to be read. It outlives its process, and keeps no descriptor that another reader might find.
class MappedSegment {
 public:
  // Throws unless the file is sealed, so that it cannot shrink under us.
  explicit MappedSegment(const SegmentHolder& holder);
  MappedSegment(const MappedSegment&) = delete;
  MappedSegment& operator=(const MappedSegment&) = delete;
  ~MappedSegment();

  std::span<const std::byte> bytes() const { return bytes_; }
  bool isSetUp() const;

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace braid::top
