#include "net/telemetry/counters.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>

#include "common/error.h"
#include "net/telemetry/self.h"

namespace braid::telemetry {
namespace {

// MFD_NOEXEC_SEAL. Linux warns without it from 6.3, and refuses it before that.
constexpr unsigned kNeverExecutable = 0x8;

Descriptor makeSealedFile() {
  // Past that limit, ftruncate would end the process with SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(Segment))
    throw Error(Fault::kSystem, "ulimit -f is under {} bytes", sizeof(Segment));
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  Descriptor file(::memfd_create(kCountersName, kFlags | kNeverExecutable));
  if (!file) file = Descriptor(::memfd_create(kCountersName, kFlags));
  if (!file) throwErrno("create shared memory");
  if (::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0) throwErrno("make shared memory private");
  if (::ftruncate(file.get(), sizeof(Segment)) != 0) throwErrno("size shared memory");
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throwErrno("seal shared memory");
  return file;
}

}  // namespace

void Counters::Slot::publish(const ConnectionRecord& record) {
  if (index_) counters_.segment_->connections[*index_].write(record);
  counters_.hasNews_.store(true, std::memory_order_relaxed);
}

void Counters::Unmap::operator()(Segment* segment) const { ::munmap(segment, sizeof(Segment)); }

Counters::Counters(const Identity& self, std::string_view sysfsRoot, std::span<const RailRecord> rails, Stamp now)
    : file_(makeSealedFile()), self_(self) {
  void* const mapped = ::mmap(nullptr, sizeof(Segment), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (mapped == MAP_FAILED) throwErrno("map shared memory");
  segment_.reset(static_cast<Segment*>(mapped));
  ::madvise(mapped, sizeof(Segment), MADV_DONTDUMP);  // a core dump would fill its holes
  if (!reserve(segment_->connections.data())) throwErrno("allocate shared memory");

  Preamble& preamble = segment_->preamble;
  preamble.version = kCountersVersion;
  preamble.rails = std::min<size_t>(rails.size(), kMostRails);
  preamble.self = self;
  preamble.startedAt = now;
  preamble.braidVersion.set(braidVersion());
  preamble.sysfsRoot.set(sysfsRoot);
  publish({.heartbeat = now}, rails);
  preamble.magic.store(kCountersMagic, std::memory_order_release);
}

void Counters::publish(ProcessRecord process, std::span<const RailRecord> rails) {
  hasNews_.store(false, std::memory_order_relaxed);
  for (size_t rail = 0; rail < rails.size() && rail < kMostRails; ++rail) segment_->rails[rail].write(rails[rail]);
  const std::lock_guard lock(mutex_);
  process.connectionSlots = slots_;
  process.unlisted = unlisted_;
  segment_->process.write(process);
}

// A page that could not be had at its first touch would be a SIGBUS.
bool Counters::reserve(const void* end) {
  const off_t to = static_cast<const std::byte*>(end) - reinterpret_cast<const std::byte*>(segment_.get());
  const off_t from = slots_ == 0 ? 0 : to - static_cast<off_t>(sizeof(Published<ConnectionRecord>));
  while (::fallocate(file_.get(), 0, from, to - from) != 0) {
    if (errno != EINTR) return errno == EOPNOTSUPP || errno == ENOSYS;
  }
  return true;
}

std::optional<uint32_t> Counters::claim() {
  const std::lock_guard lock(mutex_);
  if (!freeSlots_.empty()) {
    const uint32_t index = freeSlots_.back();
    freeSlots_.pop_back();
    return index;
  }
  if (slots_ == kMostConnections || !reserve(&segment_->connections[slots_] + 1)) {
    ++unlisted_;
    return std::nullopt;
  }
  freeSlots_.reserve(std::bit_ceil(slots_ + 1));  // so that release() cannot throw
  return slots_++;
}

void Counters::release(std::optional<uint32_t> index) {
  if (!isThisProcess(self_)) return;
  const std::lock_guard lock(mutex_);
  if (index) {
    segment_->connections[*index].write({});
    freeSlots_.push_back(*index);
  } else {
    --unlisted_;
  }
  hasNews_.store(true, std::memory_order_relaxed);
}

}  // namespace braid::telemetry
