#include "fabric.h"

#include <fcntl.h>
#include <pthread.h>

#include <bitset>

#include "timeline.h"

namespace braid::sim {
namespace {

// Byte 0 of the table's file is locked while a process joins, and byte N while seat N is taken.
constexpr off_t kJoinLock = 0;

flock byteRange(short type, off_t first, off_t count = 1) { return {type, SEEK_SET, first, count, 0}; }

void setLock(int fd, short type, off_t byte) {
  flock range = byteRange(type, byte);
  while (fcntl(fd, F_SETLKW, &range) != 0) {
    if (errno != EINTR) throwErrno("cannot lock a file in SIMVERBS_FABRIC");
  }
}

bool lockedByOthers(int fd, off_t first, off_t count = 1) {
  flock range = byteRange(F_WRLCK, first, count);
  return fcntl(fd, F_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

}  // namespace

// One direction of a port, booked by every process that sends through it.
class SharedTimeline {
 public:
  // Only the first call acts: a straggler may still be booking for the host that had this number before.
  void initialise() {
    if (std::exchange(initialised_, true)) return;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex_, &attributes);
    pthread_mutexattr_destroy(&attributes);
  }

  Time book(uint64_t bitsPerSecond, uint32_t bytes, Time ready) {
    if (bitsPerSecond == 0 || bytes == 0) return ready;
    if (pthread_mutex_lock(&mutex_) == EOWNERDEAD) {
      timeline_.clear();
      pthread_mutex_consistent(&mutex_);
    }
    const Time end = timeline_.book(ready, 1 + bytes * 8ULL * kSecond / bitsPerSecond);
    pthread_mutex_unlock(&mutex_);
    return end;
  }

 private:
  bool initialised_;
  pthread_mutex_t mutex_;
  Timeline timeline_;
};

struct Fabric::Port {
  PortConfig config;
  SharedTimeline egress;
  SharedTimeline ingress;
};

// The file's content, which starts as zeros. It is sparse: only the hosts in use take memory.
struct Fabric::Table {
  struct Host {
    char name[kHostNameBytes];
    size_t portCount;
    Port ports[kMaxPorts];
  };

  uint64_t lastTicket;
  Member members[kMaxSeats + 1];
  Host hosts[kMaxHosts + 1];
};

Fabric::Fabric(const Config& config)
    : directory_(config.fabric),
      isolated_(config.isolated),
      board_(directory_),
      file_(openFabricFile(directory_, "fabric")) {
  require(config.host.size() < kHostNameBytes, "SIMVERBS_HOST must be shorter than 128 bytes");
  setLock(file_.get(), F_WRLCK, kJoinLock);
  openTable();
  takeSeat(config);
  setLock(file_.get(), F_UNLCK, kJoinLock);
}

Fabric::~Fabric() { vacate(seat_); }

// Clears away what crashed processes left. The first process to arrive starts the table afresh.
void Fabric::openTable() {
  const int fd = file_.get();
  const bool alone = !lockedByOthers(fd, 1, kMaxSeats);
  const bool sameLayout = lseek(fd, 0, SEEK_END) == sizeof(Table);
  require(alone || sameLayout, "another build of the simulator is using SIMVERBS_FABRIC; choose another directory");
  mapping_ = Mapping(fd, 0, sizeof(Table));
  table_ = mapping_.as<Table>();
  for (int seat = 1; sameLayout && seat <= kMaxSeats; ++seat) {
    if (member(seat).ticket != 0 && !lockedByOthers(fd, seat)) vacate(seat);
  }
  if (alone && (ftruncate(fd, 0) != 0 || ftruncate(fd, sizeof(Table)) != 0)) throwErrno("cannot size the fabric");
}

// Seats go round, so that a stale address or queue pair number seldom finds a new owner.
void Fabric::takeSeat(const Config& config) {
  for (int tries = 0; tries < kMaxSeats; ++tries) {
    const uint64_t ticket = ++table_->lastTicket;
    seat_ = (ticket - 1) % kMaxSeats + 1;
    if (member(seat_).ticket != 0) continue;
    setLock(file_.get(), F_WRLCK, seat_);
    member(seat_).host = findHost(config);
    member(seat_).ticket = ticket;
    return;
  }
  throw Refusal(EUSERS, "this fabric already has 250 processes; set SIMVERBS_FABRIC to another directory");
}

uint8_t Fabric::findHost(const Config& config) {
  std::bitset<kMaxHosts + 1> used;
  for (const Member& other : table_->members) {
    if (other.ticket == 0) continue;
    const Table::Host& host = table_->hosts[other.host];
    if (!config.host.empty() && config.host == host.name) {
      require(host.portCount == config.ports.size(), "processes with one SIMVERBS_HOST need the same SIMVERBS_PORTS");
      return other.host;
    }
    used.set(other.host);
  }

  uint8_t number = seat_;
  while (used[number]) number = number % kMaxHosts + 1;
  Table::Host& host = table_->hosts[number];
  std::memcpy(host.name, config.host.c_str(), config.host.size() + 1);
  host.portCount = config.ports.size();
  for (size_t i = 0; i < host.portCount; ++i) {
    host.ports[i].config = config.ports[i];
    host.ports[i].egress.initialise();
    host.ports[i].ingress.initialise();
  }
  return number;
}

void Fabric::vacate(Seat seat) { unlink(inboxPath(member(seat).ticket.exchange(0)).c_str()); }

Member& Fabric::member(Seat seat) const { return table_->members[seat]; }

Fabric::Port& Fabric::port(Address address) const { return table_->hosts[address.host].ports[address.port]; }

bool Fabric::present(Seat seat, uint64_t ticket) const {
  return member(seat).ticket == ticket && (seat == seat_ || lockedByOthers(file_.get(), seat));
}

std::string Fabric::inboxPath(uint64_t ticket) const { return directory_ + "/inbox-" + std::to_string(ticket); }

bool Fabric::reaches(const Path& path, Seat seat) const {
  const Address to = path.remote;
  if (seat > kMaxSeats || member(seat).ticket == 0 || member(seat).host != to.host) return false;
  if (to.port >= table_->hosts[to.host].portCount || !answersTo(port(to).config.link, to.kind)) return false;
  if (port(path.local).config.drops || port(to).config.drops) return false;
  if (to.port == path.local.port) return true;

  const auto linkLocal = [](Address address) { return address.kind == Address::Kind::kLinkLocal; };
  return !isolated_ && path.type != IBV_GID_TYPE_ROCE_V1 && !linkLocal(path.local) && !linkLocal(to);
}

uint64_t Fabric::bitsPerSecond(const Path& path) const {
  const uint64_t local = port(path.local).config.bitsPerSecond;
  const uint64_t remote = port(path.remote).config.bitsPerSecond;
  return local == 0 || remote == 0 ? std::max(local, remote) : std::min(local, remote);
}

Time Fabric::book(const Path& path, uint32_t bytes, Time ready) {
  Port& from = port(path.local);
  Port& to = port(path.remote);
  return std::max(from.egress.book(from.config.bitsPerSecond, bytes, ready),
                  to.ingress.book(to.config.bitsPerSecond, bytes, ready));
}

}  // namespace braid::sim
