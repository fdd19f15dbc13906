// Stands in for IP in this program. The linker sends Braid's socket calls here, where each stream is a socket pair.
// So whatever address an input names, nothing is dialled but this process's own listeners, and no port is opened.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "common/descriptor.h"

namespace braid::fuzz {

// One exists at a time.
class Switchboard {
 public:
  struct Line {
    Descriptor farEnd;  // until it is dialled; a listener's rings it
    uint16_t port = 0;
    bool listens = false;
    bool isStream = true;
    std::deque<Descriptor> callers;
  };

  Switchboard();
  ~Switchboard();
  Switchboard(const Switchboard&) = delete;
  Switchboard& operator=(const Switchboard&) = delete;

  std::map<int, Line> lines;  // by descriptor
  uint16_t lastPort = 0;
  // May change the bytes of each send() on their way.
  std::function<void(int fd, std::string& bytes)> onSend;
};

}  // namespace braid::fuzz
