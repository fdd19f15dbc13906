// Trying a peer's addresses side by side.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "common/event_loop.h"
#include "common/task.h"
#include "tcp/socket.h"

namespace braid {

class Race {
 public:
  struct Winner {
    tcp::Socket socket;
    size_t index = 0;  // among the addresses
  };
  using Attempt = std::function<Task<tcp::Socket>(size_t index)>;

  Race(EventLoop& loop, std::vector<SocketAddress> addresses, Attempt attempt)
      : loop_(loop), addresses_(std::move(addresses)), attempt_(std::move(attempt)) {}

  // Each attempt starts `stagger` after the one before, or as soon as any fails. The first to succeed cancels the
  // others. If none does, the error lists each address with its own.
  Task<Winner> run(Duration stagger);

 private:
  Task<> enter(size_t index);

  EventLoop& loop_;
  const std::vector<SocketAddress> addresses_;
  const Attempt attempt_;
  std::optional<Winner> winner_;
  std::string failures_;
  Fault fault_ = Fault::kRemote;
  size_t running_ = 0;
  bool news_ = false;
};

}  // namespace braid
