#include "net/route_book.h"

#include <algorithm>

namespace braid {

void RouteBook::markOpen(uint32_t route) {
  open_ |= bit(route);
  entries_[route].lastError.clear();
}

void RouteBook::markClosed(uint32_t route) {
  open_ &= ~bit(route);
  unsent_ &= ~bit(route);
  entries_[route].outbox.clear();
}

void RouteBook::tell(uint32_t route, Note note) {
  if (!isOpen(route)) return;
  entries_[route].outbox.push_back(note);
  unsent_ |= bit(route);
}

void RouteBook::tellAll(Note note) {
  forEachBit(open_, [&](uint32_t route) { tell(route, note); });
}

void RouteBook::flush() {
  forEachBit(unsent_, [&](uint32_t route) {
    Entry& entry = entries_[route];
    auto sent = entry.outbox.begin();
    while (sent != entry.outbox.end() && entry.lanes.tell(route, *sent)) ++sent;
    entry.outbox.erase(entry.outbox.begin(), sent);
    if (entry.outbox.empty()) unsent_ &= ~bit(route);
  });
}

// The first route is a main one, and the last is of last resort if any is.
Hangup RouteBook::hangup() const {
  const Hangup main = entries_.front().lanes.hangup();
  return (open_ & ~main_) != 0 ? std::max(main, entries_.back().lanes.hangup()) : main;
}

std::string RouteBook::describeFailures() const {
  std::string list;
  bool any = false;
  for (uint32_t route = 0; route < entries_.size(); ++route) {
    const Health& shared = health(route);
    std::string why = entries_[route].lastError;
    if (why.empty() && shared.isDown()) why = shared.lastError();
    any |= !why.empty();
    if (why.empty()) why = isOpen(route) ? "open" : "not opened";
    appendItem(list, text("{}: {}", shared.label(), why), "; ");
  }
  return any ? list : "";
}

}  // namespace braid
