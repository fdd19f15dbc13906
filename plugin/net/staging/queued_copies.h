#pragma once

#include <utility>
#include <vector>

#include "net/staging/copier.h"
#include "net/staging/staging.h"

namespace braid::gpu {

// A connection's view of the copier: tickets, and patience.
class QueuedCopies final : public Copies {
 public:
  QueuedCopies(std::shared_ptr<Copier> copier, Duration patience) : copier_(std::move(copier)), patience_(patience) {}
  ~QueuedCopies() override;
  QueuedCopies(const QueuedCopies&) = delete;
  QueuedCopies& operator=(const QueuedCopies&) = delete;

  Ticket download(const BounceBuffer& bounce, const std::byte* device, size_t size) override;
  Ticket upload(const BounceBuffer& bounce, std::byte* device, size_t size) override;
  // A ticket that cancel() dropped counts as failed. Later copies work again.
  bool finished(Ticket ticket) override;
  void cancel() override;
  void settle() const override;

 private:
  Ticket submit(const BounceBuffer& bounce, std::byte* device, size_t size, bool upload);

  std::shared_ptr<Copier> copier_;
  Duration patience_;
  std::shared_ptr<Copier::Backlog> backlog_;  // from the first copy until cancel()
  std::vector<std::shared_ptr<Copier::Backlog>> cancelled_;
  Copier::Station* station_ = nullptr;  // of the latest copy
  Ticket issued_ = 0;
  Ticket settled_ = 0;                              // the last before this backlog
  std::vector<std::pair<Ticket, Ticket>> dropped_;  // first and last
};

}  // namespace braid::gpu
