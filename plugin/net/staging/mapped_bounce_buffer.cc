#include "net/staging/mapped_bounce_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace braid::gpu {

std::span<std::byte> MappedBounceBuffer::pagesAround(std::span<std::byte> bytes) {
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % page;
  return {bytes.data() - lead, (lead + std::max<size_t>(bytes.size(), 1) + page - 1) / page * page};
}

MappedBounceBuffer::MappedBounceBuffer(std::span<std::byte> devicePages, Copier::Station& station)
    : device_(devicePages), station_(station), host_(nullptr, Unmap{devicePages.size()}) {
  void* pages =
      ::mmap(nullptr, device_.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) {
    throw Error(
        Fault::kSystem,
        "cannot reserve {} bytes to stage GPU memory: {}; check ulimit -v, vm.overcommit_memory and vm.max_map_count",
        device_.size(), describeErrno(errno));
  }
  host_.reset(static_cast<std::byte*>(pages));
  // After a fork, a write would otherwise move a page away from the NIC that has it registered.
  if (::madvise(pages, device_.size(), MADV_DONTFORK) != 0) throwErrno("keep staging memory out of child processes");
}

BounceBuffer::Hold MappedBounceBuffer::holdPages() {
  const auto letGo = [](MappedBounceBuffer* self) {
    const std::lock_guard lock(self->mutex_);
    if (--self->holders_ == 0) ::madvise(self->host_.get(), self->device_.size(), MADV_DONTNEED);
  };
  const std::lock_guard lock(mutex_);
  ++holders_;
  return {this, letGo};
}

void MappedBounceBuffer::Unmap::operator()(std::byte* pages) const { ::munmap(pages, size); }

}  // namespace braid::gpu
