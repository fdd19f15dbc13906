// The terminal that the live view borrows, and the wait between two frames.
#pragma once

#include <csignal>
#include <optional>
#include <span>

#include "cli/top/table.h"
#include "common/clock.h"
#include "common/descriptor.h"

namespace braid::top {

struct TerminalSize {
  size_t columns;
  size_t rows;
};

// Standard output's, if that is a terminal.
std::optional<TerminalSize> terminalSize();

// The alternate screen, with keys that need no Enter. The terminal is put back by the destructor, and by any signal
// that ends the process. There is one at most.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // The lines must fit.
  void draw(std::span<const TextLine> lines) const;

  // Gives the terminal back, and stops the process until it is continued.
  void suspend() const;
  void resume() const;

 private:
  bool colored_;
};

enum class TerminalEvent { kTimeUp, kQuit, kRedraw, kNextView, kUp, kDown, kPageUp, kPageDown };

// Turns signals, and keys if there is a screen, into events.
class TerminalEvents {
 public:
  explicit TerminalEvents(const Screen* screen);
  TerminalEvents(const TerminalEvents&) = delete;
  TerminalEvents& operator=(const TerminalEvents&) = delete;
  ~TerminalEvents();

  TerminalEvent waitUntil(Time deadline);

 private:
  TerminalEvent takeSignal();
  void readKeys();
  std::optional<TerminalEvent> takeKey();

  const Screen* screen_;
  sigset_t blockedBefore_{};
  Descriptor signals_;
  int keyboard_ = -1;
  std::string typed_;
};

}  // namespace braid::top
