// What the background thread does for a connection that is under way.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lane/mailbox.h"

namespace braid {

// None of these waits. The outcomes come to the connection's mailbox, or to its lanes' nursery.
class Liaison {
 public:
  virtual ~Liaison() = default;

  // For the sender. The lane replaces any that is in this place, which must be idle and stay so. False if none can be
  // spared, but a `vital` one always can.
  virtual bool order(const Place& /*place*/, bool /*vital*/) { return false; }

  // Calls at the peer's listener, to learn how it is, to wake its end, and to leave these notes. One at a time.
  virtual void knock(std::vector<Note> notes) = 0;

  // Lets a route that is far from the GPU carry GPU memory, through mirrors.
  virtual void registerMirrors(uint32_t route) = 0;
};

// New lanes on their way from the background thread to their connection, which may have closed meanwhile.
template <typename T>
class Nursery {
 public:
  struct Entry {
    Place place;
    T made;
  };

  explicit Nursery(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  Mailbox& mailbox() const { return *mailbox_; }

  // False if the connection has stopped. `make` runs under the lock, so it may tell the peer that the lane is here.
  template <typename Make>
  bool add(const Place& place, Make make) {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    entries_.push_back({place, make()});
    mailbox_->raise();
    return true;
  }

  // A queue pair takes the peer's writes even while it waits here.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    entries_.clear();
  }

  std::vector<Entry> empty() {
    const std::lock_guard lock(mutex_);
    return std::exchange(entries_, {});
  }

 private:
  const std::shared_ptr<Mailbox> mailbox_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  bool closed_ = false;
};

}  // namespace braid
