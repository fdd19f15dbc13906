#include "net/transport/verbs/nic.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <cerrno>
#include <climits>
#include <thread>

#include "common/error.h"
#include "net/transport/verbs/completion_queue.h"

namespace braid::verbs {
namespace {

constexpr int kPayloadAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
constexpr int kByDataDirect = 1;  // MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT

std::string adviceOnRegistration(int code, bool onGpu) {
  if (onGpu) return "; check that nvidia-peermem or DMA-BUF works for this NIC, or set BRAID_GPUDIRECT=off";
  if (code != ENOMEM && code != EPERM && code != EAGAIN) return "";
  const std::string advice = adviceOnLockedMemory();
  return advice.empty() ? "; locked memory is unlimited, so the host or the NIC is out of memory" : advice;
}

void raiseFlag(void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; }

}  // namespace

std::string adviceOnLockedMemory() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return "";
  return text(
      "; the limit on locked memory is {} bytes: raise it with `ulimit -l unlimited`, in a container with "
      "`--ulimit memlock=-1`, or in a pod with the capability IPC_LOCK",
      limit.rlim_cur);
}

std::pair<uintptr_t, uintptr_t> pagesOf(const MemoryRange& range) {
  const size_t page = pageBytes();
  const auto address = reinterpret_cast<uintptr_t>(range.data);
  return {address / page * page, (address + range.size + page - 1) / page * page};
}

Nic::Nic(const Library& library, ibv_device* device, RegistrationPolicy policy)
    : library_(library),
      policy_(policy),
      name_(device->name),
      untakenEvents_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!untakenEvents_) throwErrno("create an eventfd");
  context_ = {library_.openDevice(device), {library_.closeDevice}};
  if (!context_) throwErrno("open the device");
  if (library_.queryDevice(context(), &limits_) != 0) throwErrno("query the device");
  domain_ = {library_.allocPd(context()), {library_.deallocPd}};
  if (!domain_) throwErrno("allocate a protection domain");
  scratchRegion_ = registerOrdered(scratch_.get(), kScratchBytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  hasDmaBuf_ = probeDmaBuf();
  if (policy_.dataDirect && hasDmaBuf_ && library_.dataDirectPath != nullptr && library_.regDataDirectMr != nullptr) {
    std::array<char, PATH_MAX> path{};
    if (library_.dataDirectPath(context(), path.data(), path.size() - 1) == 0) dataDirectPath_ = path.data();
  }
  ::fcntl(context_->async_fd, F_SETFL, O_NONBLOCK);
}

// Any thread may read them, since the one that watches may be the one that waits. False if no more can come.
bool Nic::readEvents() {
  const std::lock_guard lock(eventsMutex_);
  for (ibv_async_event event{}; library_.getAsyncEvent(context(), &event) == 0;) {
    const ibv_event_type type = event.event_type;
    // Destroying a queue waits for the acknowledgement, so its flag is still there.
    if (type == IBV_EVENT_CQ_ERR) raiseFlag(event.element.cq->cq_context);
    if (type == IBV_EVENT_SRQ_ERR) raiseFlag(event.element.srq->srq_context);
    if (type == IBV_EVENT_DEVICE_FATAL) failed_ = true;
    if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
      raiseFlag(event.element.qp->qp_context);
      reportsLastWqe_ = true;
    } else if (type != IBV_EVENT_COMM_EST) {
      untaken_.push_back(type);
      eventfd_write(untakenEvents_.get(), 1);
    }
    library_.ackAsyncEvent(&event);
  }
  return errno == EAGAIN || errno == EINTR;
}

bool Nic::takeEvents(Log& log, bool& concernsPorts) {
  const bool alive = readEvents();
  const std::lock_guard lock(eventsMutex_);
  eventfd_t count = 0;
  eventfd_read(untakenEvents_.get(), &count);
  for (const ibv_event_type type : std::exchange(untaken_, {})) {
    const bool ofPort = type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_GID_CHANGE ||
                        type == IBV_EVENT_LID_CHANGE;
    concernsPorts |= ofPort || type == IBV_EVENT_DEVICE_FATAL;
    if (!ofPort) log.warnOnce(text("{} reports: {}", name_, library_.eventText(type)));
  }
  return alive;
}

void Nic::awaitLastWqe(const std::atomic<bool>& reached, const Clock& clock) {
  if (!readEvents() || !reportsLastWqe_) return;
  const Time deadline = clock.now() + kLastWqePatience;
  // The clock is read before the events, so that time in which this thread did not run decides nothing.
  for (bool late = false; readEvents() && !reached && !failed_;) {
    if (late) {
      reportsLastWqe_ = false;
      return;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    late = clock.now() > deadline;
  }
}

// Only a driver that knows DMA-BUF gets as far as finding the descriptor bad.
bool Nic::probeDmaBuf() const {
  if (library_.regDmaBufMr == nullptr) return false;
  errno = 0;
  const Owned<ibv_mr> region(library_.regDmaBufMr(domain(), 0, 0, 0, -1, 0), {library_.deregMr});
  return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT && errno != ENOSYS;
}

std::shared_ptr<const ibv_mr> Nic::registerPayload(const MemoryRange& range) {
  const Extent pages = pagesOf(range);
  return policy_.cache ? cached(pages, [&] { return registerPages(range, pages); }) : registerPages(range, pages);
}

std::shared_ptr<const ibv_mr> Nic::registerBounceBuffer(const gpu::BounceBuffer& bounce) {
  if (library_.regMrIova2 == nullptr) throw Error(Fault::kSystem, "libibverbs is too old to stage GPU memory");
  const std::span<std::byte> pages = bounce.hostPages();
  const auto start = reinterpret_cast<uintptr_t>(pages.data());
  return cached({start, start + pages.size()}, [&] {
    const auto standsFor = reinterpret_cast<uintptr_t>(bounce.devicePages().data());
    return own(library_.regMrIova2(domain(), pages.data(), pages.size(), standsFor, kPayloadAccess), pages.size(),
               /*onGpu=*/false);
  });
}

// Only the same pages match. A larger region would outlive its owner's memory for the sake of this smaller one.
std::shared_ptr<const ibv_mr> Nic::cached(Extent pages, const std::function<Owned<ibv_mr>()>& make) {
  const std::lock_guard lock(mutex_);
  std::erase_if(cache_, [](const auto& entry) { return entry.second.expired(); });
  if (auto known = cache_[pages].lock()) return known;
  std::shared_ptr<const ibv_mr> region = make();
  cache_[pages] = region;
  return region;
}

Owned<ibv_mr> Nic::registerPages(const MemoryRange& range, Extent pages) const {
  const size_t size = pages.second - pages.first;
  auto* start = reinterpret_cast<void*>(pages.first);
  int access = kPayloadAccess;
  const bool relaxed = policy_.relaxedOrdering && library_.regMrIova2 != nullptr;
  if (relaxed) access |= IBV_ACCESS_RELAXED_ORDERING;

  if (range.dmaBuf >= 0) {
    // The offset may be the data's or its page's. The kernel wants it as far into a page as the address.
    const uint64_t offset = range.dmaBufOffset / pageBytes() * pageBytes();
    return own(dataDirectPath_.empty()
                   ? library_.regDmaBufMr(domain(), offset, size, pages.first, range.dmaBuf, access)
                   : library_.regDataDirectMr(domain(), offset, size, pages.first, range.dmaBuf, access, kByDataDirect),
               size, range.onGpu);
  }
  return own(relaxed ? library_.regMrIova2(domain(), start, size, pages.first, access)
                     : library_.regMr(domain(), start, size, access),
             size, range.onGpu);
}

Owned<ibv_mr> Nic::registerOrdered(void* data, size_t size, int access) const {
  return own(library_.regMr(domain(), data, size, access), size, /*onGpu=*/false);
}

Owned<ibv_mr> Nic::own(ibv_mr* region, size_t size, bool onGpu) const {
  if (region != nullptr) return {region, {library_.deregMr}};
  const int code = errno;
  throw Error(Fault::kSystem, "cannot register {} bytes of {} memory with {}: {}{}", size, onGpu ? "GPU" : "host",
              name_, describeErrno(code), adviceOnRegistration(code, onGpu));
}

std::string Nic::describe(ibv_wc_status status, uint32_t vendorError) const {
  const bool silent = status == IBV_WC_RETRY_EXC_ERR;
  return text("{} (status {}, vendor error {:#x}){}", library_.statusText(status), static_cast<int>(status),
              vendorError, silent ? "; check that the peer is running and that the link is up" : "");
}

void Nic::assignBondMember(bool sendsPayload, const std::function<void()>& enterInit) {
  const std::lock_guard lock(bondMutex_);
  do {
    enterInit();
    bondMember_ = !bondMember_;
  } while (sendsPayload && bondMember_ == lastSendersMember_);
  if (sendsPayload) lastSendersMember_ = bondMember_;
}

void Nic::pollCompletions() {
  const std::lock_guard lock(queuesMutex_);
  for (const auto& known : queues_) {
    if (const auto queue = known.lock()) queue->poll();
  }
}

std::shared_ptr<CompletionQueue> Nic::completionsFor(uint32_t receives) {
  const std::lock_guard lock(queuesMutex_);
  std::erase_if(queues_, [](const auto& queue) { return queue.expired(); });
  for (const auto& known : queues_) {
    if (auto queue = known.lock(); queue && !queue->broken() && queue->reserveReceives(receives)) return queue;
  }
  auto queue = std::make_shared<CompletionQueue>(*this);
  queue->reserveReceives(receives);
  queues_.push_back(queue);
  return queue;
}

}  // namespace braid::verbs
