#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lane/note.h"

namespace braid {

// Where a lane belongs.
struct Place {
  uint32_t route = 0;
  uint32_t lane = 0;
  Generation generation = 0;
};

// What the last call at the peer's listener has shown.
enum class Contact : uint8_t {
  kNone,
  kUnreachable,
  kUnanswered,  // its kernel has taken the call, and its threads have not: it may be stopped
  kAnswered,
  kGone,  // it has exited, or closed this connection
};

// The rare news for a connection, from its lanes and from the background thread. Any thread may post. The connection
// takes it between its data calls, so nothing changes under a poll.
class Mailbox {
 public:
  struct Letter {
    Note note;
    std::optional<uint32_t> carrier;  // the route that it came on, unless it came with a knock
  };

  // A lane that was ordered, and could not be had.
  struct Refusal {
    Place place;
    std::string why;
    bool blamesRoute = false;
  };

  struct Mail {
    std::vector<Letter> letters;
    std::vector<Refusal> refusals;
    bool knocked = false;
  };

  // The connection is tended at the next tick, even if it is idle.
  void wake() { awake_.store(true, std::memory_order_release); }
  bool takeWake() {
    return awake_.load(std::memory_order_relaxed) && awake_.exchange(false, std::memory_order_acquire);
  }

  // Or sooner, by its next data call.
  void raise() {
    raised_.store(true, std::memory_order_release);
    wake();
  }
  bool isRaised() const { return raised_.load(std::memory_order_relaxed); }
  void lower() { raised_.exchange(false, std::memory_order_acquire); }

  [[gnu::cold, gnu::noinline]] void post(Note note, std::optional<uint32_t> carrier) {
    if (note.kind != Note::kPing) change([&] { mail_.letters.push_back({note, carrier}); });
  }
  void postRefusal(Refusal refusal) {
    change([&] { mail_.refusals.push_back(std::move(refusal)); });
  }
  void postKnock() {
    change([&] { mail_.knocked = true; });
  }
  Mail takeMail() {
    const std::lock_guard lock(mutex_);
    return std::exchange(mail_, {});
  }

  void postFault(uint32_t route, std::string why) {
    change([&] {
      if (faults_[route].empty()) faults_[route] = std::move(why);
    });
  }
  std::string takeFault(uint32_t route) {
    const std::lock_guard lock(mutex_);
    return std::exchange(faults_[route], {});
  }

  std::atomic<Contact> contact{Contact::kNone};
  std::atomic<bool> goodbyeDelivered{false};  // by a knock
  std::atomic<bool> closed{false};            // the connection has stopped for good

 private:
  template <typename Change>
  void change(Change apply) {
    const std::lock_guard lock(mutex_);
    apply();
    raise();
  }

  std::atomic<bool> awake_{false};
  std::atomic<bool> raised_{false};
  std::mutex mutex_;
  Mail mail_;
  std::array<std::string, kMaxRoutes> faults_;  // why a lane of each route has failed
};

}  // namespace braid
