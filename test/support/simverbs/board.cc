#include "board.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/syscall.h>

namespace braid::sim {

int openFabricFile(const std::string& directory, const std::string& name) {
  makeDirectory(directory);
  struct stat status {};
  if (stat(directory.c_str(), &status) != 0 || status.st_uid != geteuid()) {
    throw Refusal(EACCES, directory + " belongs to another user; set SIMVERBS_FABRIC to a directory of your own");
  }
  const int fd = open((directory + "/" + name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (fd < 0) throwErrno("cannot use SIMVERBS_FABRIC=" + directory);
  return fd;
}

void Bell::ring() {
  ++rings_;
  if (asleep_.load() && asleep_.exchange(false)) syscall(SYS_futex, &rings_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void Bell::wait(uint32_t seen, Time deadline) {
  const timespec until{deadline / kSecond, deadline % kSecond};
  asleep_ = true;
  syscall(SYS_futex, &rings_, FUTEX_WAIT_BITSET, seen, deadline == kNever ? nullptr : &until, nullptr,
          FUTEX_BITSET_MATCH_ANY);
  asleep_ = false;
}

// It starts as zeros, and is sparse.
struct Board::Content {
  Bell bells[kMaxSeats + 1];
  std::atomic<size_t> orderCount;
  Order orders[1 << 16];
};

Board::Board(const std::string& directory) : file_(openFabricFile(directory, "board")) {
  if (ftruncate(file_.get(), sizeof(Content)) != 0) throwErrno("cannot size the board in " + directory);
  mapping_ = Mapping(file_.get(), 0, sizeof(Content));
}

Bell& Board::bell(Seat seat) const { return mapping_.as<Content>()->bells[seat]; }

std::span<const Order> Board::orders() const {
  const Content& content = *mapping_.as<Content>();
  return {content.orders, content.orderCount};
}

void Board::post(const Order& order) {
  Content& content = *mapping_.as<Content>();
  while (flock(file_.get(), LOCK_EX) != 0) {
    if (errno != EINTR) throwErrno("cannot lock a file in SIMVERBS_FABRIC");
  }
  const bool fits = content.orderCount < std::size(content.orders);
  if (fits) {
    content.orders[content.orderCount] = order;
    ++content.orderCount;
  }
  flock(file_.get(), LOCK_UN);
  require(fits, "this fabric has had 65536 faults; choose another directory", ENOSPC);
  for (Bell& each : content.bells) each.ring();
}

}  // namespace braid::sim
