#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common/descriptor.h"
#include "common/log.h"
#include "net/transport/memory.h"
#include "net/transport/verbs/library.h"

namespace braid::verbs {

// A verbs object, with the library's function that destroys it.
template <typename T>
struct Destroyer {
  void operator()(T* object) const { destroy(object); }
  int (*destroy)(T*) = nullptr;
};
template <typename T>
using Owned = std::unique_ptr<T, Destroyer<T>>;

inline size_t pageBytes() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }

struct FreePages {
  void operator()(void* pages) const { std::free(pages); }
};
template <typename T>
using OwnPages = std::unique_ptr<T, FreePages>;

// For memory that will be registered: fork protection hides all of a registered page from a child.
template <typename T>
OwnPages<T> makeOnOwnPages() {
  static_assert(std::is_trivially_destructible_v<T>);
  const size_t page = pageBytes();
  void* pages = std::aligned_alloc(page, (sizeof(T) + page - 1) / page * page);
  if (pages == nullptr) throw std::bad_alloc();
  return OwnPages<T>(new (pages) T{});
}

struct RemoteAddress {
  uint64_t address = 0;
  uint64_t key = 0;
};

struct RegistrationPolicy {
  bool relaxedOrdering = true;
  bool cache = true;
  bool dataDirect = true;
};

class CompletionQueue;

// An open RDMA device, with its protection domain and the memory registered there.
class Nic {
 public:
  Nic(const Library& library, ibv_device* device, RegistrationPolicy policy);

  // For the caller's buffers. A region is shared while anyone holds it and no longer, because addresses are reused.
  std::shared_ptr<const ibv_mr> registerPayload(const MemoryRange& range);

  // The peer need not know of a bounce buffer, since it is registered under the GPU's addresses.
  std::shared_ptr<const ibv_mr> registerBounceBuffer(const gpu::BounceBuffer& bounce);

  // For Braid's own memory, where the order of writes matters.
  Owned<ibv_mr> registerOrdered(void* data, size_t size, int access) const;

  // A completion queue with room for one more queue pair that needs so many receives.
  std::shared_ptr<CompletionQueue> completionsFor(uint32_t receives);

  // For connections that nobody polls.
  void pollCompletions();

  // The largest packet's worth of memory whose contents don't matter: for probes, and for flushes to read into.
  static constexpr uint32_t kScratchBytes = 4096;
  RemoteAddress scratch() const { return {reinterpret_cast<uintptr_t>(scratch_.get()), scratchRegion_->rkey}; }
  ibv_sge scratchPiece(uint32_t bytes) const { return {scratch().address, bytes, scratchRegion_->lkey}; }

  // A failed NIC or completion queue may complete nothing more, and says so only by an event.
  // takeEvents() is for when either descriptor is readable; false means that no more can come.
  std::array<int, 2> eventDescriptors() const { return {context_->async_fd, untakenEvents_.get()}; }
  bool takeEvents(Log& log, bool& concernsPorts);
  bool failed() const { return failed_; }

  // For a queue pair in the error state, whose `qp_context` is the flag. Returns once it has completed its last shared
  // receive. Some drivers never say so, and are not waited for again until they have.
  static constexpr std::chrono::milliseconds kLastWqePatience{50};
  void awaitLastWqe(const std::atomic<bool>& reached, const Clock& clock = SteadyClock());

  const Library& library() const { return library_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  const std::string& name() const { return name_; }
  const ibv_device_attr& limits() const { return limits_; }
  bool hasDmaBuf() const { return hasDmaBuf_; }
  // With mlx5's Data Direct, the NIC reaches GPU memory by a second PCI function, past its slower link to the
  // processor. This is that function's path within sysfs, and otherwise empty.
  const std::string& dataDirectPath() const { return dataDirectPath_; }
  std::string describe(ibv_wc_status status, uint32_t vendorError) const;

  // A bond looks like one RoCE port. Its driver gives each queue pair to the next member as that moves to INIT, so a
  // process that opens sending and receiving ones in turn would send all of its payload through one member. This calls
  // `enterInit` twice if the new queue pair would otherwise send payload through the same member as the last that does.
  void assignBondMember(bool sendsPayload, const std::function<void()>& enterInit);
  // Held while one route's sending queue pairs are made, so that they get different members.
  std::mutex makingSenders;

 private:
  using Extent = std::pair<uintptr_t, uintptr_t>;

  bool readEvents();
  bool probeDmaBuf() const;
  std::shared_ptr<const ibv_mr> cached(Extent pages, const std::function<Owned<ibv_mr>()>& make);
  Owned<ibv_mr> own(ibv_mr* region, size_t size, bool onGpu) const;
  Owned<ibv_mr> registerPages(const MemoryRange& range, Extent pages) const;

  const Library library_;
  const RegistrationPolicy policy_;
  const std::string name_;
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  const OwnPages<std::array<std::byte, kScratchBytes>> scratch_ =
      makeOnOwnPages<std::array<std::byte, kScratchBytes>>();
  Owned<ibv_mr> scratchRegion_;
  std::atomic<bool> failed_{false};
  ibv_device_attr limits_{};
  bool hasDmaBuf_ = false;
  std::string dataDirectPath_;

  std::mutex bondMutex_;
  bool bondMember_ = false;  // that had the last turn
  bool lastSendersMember_ = false;

  std::mutex eventsMutex_;
  std::vector<ibv_event_type> untaken_;
  const Descriptor untakenEvents_;  // readable while there are such events
  std::atomic<bool> reportsLastWqe_{true};

  std::mutex mutex_;
  std::map<Extent, std::weak_ptr<const ibv_mr>> cache_;

  std::mutex queuesMutex_;
  std::vector<std::weak_ptr<CompletionQueue>> queues_;
};

// The limit on locked memory, and how to raise it. Empty if there is none.
std::string adviceOnLockedMemory();

// The whole pages that hold a range.
std::pair<uintptr_t, uintptr_t> pagesOf(const MemoryRange& range);

}  // namespace braid::verbs
