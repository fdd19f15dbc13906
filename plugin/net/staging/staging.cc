#include "net/staging/staging.h"

#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "net/staging/copier.h"
#include "net/staging/cuda_copy_context.h"
#include "net/staging/mapped_bounce_buffer.h"
#include "net/staging/queued_copies.h"
#include "net/staging/window_copier.h"

namespace braid::gpu {
namespace {

class CudaStaging final : public Staging {
 public:
  CudaStaging(std::string library, Duration patience) : library_(std::move(library)), patience_(patience) {}

  std::shared_ptr<BounceBuffer> bounceBuffer(std::span<std::byte> device) override {
    const std::lock_guard lock(mutex_);
    Copier::Station& station = stationOf(device.data());
    const std::span<std::byte> pages = MappedBounceBuffer::pagesAround(device);
    forgetUnused();
    std::weak_ptr<BounceBuffer>& cached = bounces_[{pages.data(), pages.size(), &station}];
    std::shared_ptr<BounceBuffer> shared = cached.lock();
    if (!shared) cached = shared = std::make_shared<MappedBounceBuffer>(pages, station);
    return shared;
  }

  std::shared_ptr<WindowCopier> windowCopier(const std::byte* device) override {
    const std::lock_guard making(makingMutex_);
    std::unique_lock lock(mutex_);
    Copier::Station& station = stationOf(device);
    lock.unlock();
    std::weak_ptr<WindowCopier>& cached = windowCopiers_[&station];
    if (auto shared = cached.lock()) return shared;
    const std::shared_ptr<Copier::PrivatePipe> pipe = station.isolate(/*essential=*/true);
    if (!pipe) throw Error(Fault::kSystem, "cannot copy to and from this GPU memory: {}", station.whyNotIsolated());
    auto made = std::make_shared<WindowCopier>(makeCopyContext(library_, {pipe, pipe->context.get()}));
    cached = made;
    return made;
  }

  std::unique_ptr<Copies> openCopies() override { return std::make_unique<QueuedCopies>(copier_, patience_); }

 private:
  Copier::Station& stationOf(const std::byte* device) {
    if (!driver_) driver_ = Driver::attach(library_);
    return copier_->stationFor(*driver_, Owner::of(*driver_, device));
  }

  // Only when the cache has doubled, so that each registration pays a constant share.
  void forgetUnused() {
    if (bounces_.size() <= 2 * usedAtLastLook_) return;
    std::erase_if(bounces_, [](const auto& entry) { return entry.second.expired(); });
    usedAtLastLook_ = bounces_.size();
  }

  const std::string library_;
  const Duration patience_;
  const std::shared_ptr<Copier> copier_ = Copier::open();

  std::mutex mutex_;
  std::optional<Driver> driver_;
  std::map<std::tuple<std::byte*, size_t, Copier::Station*>, std::weak_ptr<BounceBuffer>> bounces_;
  size_t usedAtLastLook_ = 0;

  std::mutex makingMutex_;
  std::map<Copier::Station*, std::weak_ptr<WindowCopier>> windowCopiers_;
};

}  // namespace

std::unique_ptr<Staging> Staging::make(std::string cudaLibrary, std::chrono::nanoseconds patience) {
  return std::make_unique<CudaStaging>(std::move(cudaLibrary), patience);
}

}  // namespace braid::gpu
