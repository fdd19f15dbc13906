#include "common/topology/census.h"

#include <fcntl.h>

#include <utility>
#include <vector>

#include "common/system.h"

namespace braid {
namespace {

constexpr off_t kPlaces = off_t{1} << 40;
constexpr uint64_t kTeams = 1'000'003;
constexpr int kMostCounted = 256;

struct flock lockOf(short type, off_t from, off_t to) {
  struct flock lock {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = from;
  lock.l_len = to - from;
  return lock;
}

}  // namespace

Census::Census(uint64_t team, const char* path)
    : inode_(::open(path, O_RDONLY | O_CLOEXEC)), first_(static_cast<off_t>(team % kTeams) * kPlaces) {
  uint64_t random = 0;
  fillRandom(std::as_writable_bytes(std::span(&random, 1)));
  own_ = first_ + static_cast<off_t>(random % kPlaces);
  signIn();
}

void Census::signIn() const {
  struct flock mine = lockOf(F_RDLCK, own_, own_ + 1);
  ::fcntl(inode_.get(), F_SETLK, &mine);
}

// The kernel shows any one lock of another process in a range, so the search goes on to both sides of it.
int Census::count() const {
  signIn();  // again: a process loses its locks when it closes any descriptor of the inode
  int processes = 1;
  std::vector<std::pair<off_t, off_t>> ranges{{first_, first_ + kPlaces}};
  while (!ranges.empty() && processes < kMostCounted) {
    const auto [from, to] = ranges.back();
    ranges.pop_back();
    struct flock found = lockOf(F_WRLCK, from, to);
    if (from >= to || ::fcntl(inode_.get(), F_GETLK, &found) != 0 || found.l_type == F_UNLCK || found.l_len != 1)
      continue;
    ++processes;
    ranges.emplace_back(from, found.l_start);
    ranges.emplace_back(found.l_start + 1, to);
  }
  return processes;
}

}  // namespace braid
