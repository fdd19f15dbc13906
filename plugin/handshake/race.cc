#include "handshake/race.h"

namespace braid {

Task<Race::Winner> Race::run(Duration stagger) {
  std::vector<Task<>> entries;
  while (!winner_) {
    const bool more = entries.size() < addresses_.size();
    if (!more && running_ == 0) throw Error(fault_, "cannot reach the peer at {}", failures_);
    news_ = false;
    if (more) entries.push_back(enter(entries.size()));
    co_await loop_.until(news_, more ? loop_.now() + stagger : Time::max());
  }
  co_return std::move(*winner_);
}

Task<> Race::enter(size_t index) {
  ++running_;
  try {
    tcp::Socket socket = co_await attempt_(index);
    if (!winner_) winner_ = Winner{std::move(socket), index};
  } catch (const Error& error) {
    appendItem(failures_, text("{}: {}", addresses_[index].toString(), error.what()), "; ");
    if (error.fault() != Fault::kRemote) fault_ = error.fault();
  }
  --running_;
  news_ = true;
}

}  // namespace braid
