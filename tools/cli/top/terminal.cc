#include "cli/top/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "common/environment.h"
#include "common/error.h"

namespace braid::top {
namespace {

// Lines do not wrap, so a frame that was made just before a resize does no harm.
constexpr std::string_view kEnterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeaveScreen = "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l";

// Those that end the process, and that Events does not take.
constexpr std::array kFatalSignals{SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,  SIGFPE,  SIGUSR1,
                                   SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM, SIGXCPU, SIGXFSZ, SIGSYS};

// Global, for the signal handler.
std::optional<termios> usualMode;
std::atomic<bool> screenIsTaken{false};

void show(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(STDOUT_FILENO, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{STDOUT_FILENO, POLLOUT};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

void giveScreenBack() {
  if (!screenIsTaken.exchange(false)) return;
  show(kLeaveScreen);
  if (usualMode) ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &*usualMode);
}

void dieTidily(int signal) {
  giveScreenBack();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

std::string_view escapeFor(Tone tone, bool colored) {
  switch (tone) {
    case Tone::kHeading:
      return "\x1b[7m";
    case Tone::kWarning:
      return colored ? "\x1b[33m" : "";
    case Tone::kAlarm:
      return colored ? "\x1b[1;31m" : "\x1b[1m";
    default:
      return "";
  }
}

}  // namespace

std::optional<TerminalSize> terminalSize() {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  if (size.ws_col == 0 || size.ws_row == 0) return TerminalSize{80, 24};  // a serial line does not know
  return TerminalSize{size.ws_col, size.ws_row};
}

Screen::Screen() : colored_(Environment::ofProcess().get("NO_COLOR").empty()) {
  if (termios mode{}; ::tcgetattr(STDIN_FILENO, &mode) == 0) usualMode = mode;
  for (const int signal : kFatalSignals) std::signal(signal, dieTidily);
  resume();
}

Screen::~Screen() { giveScreenBack(); }

void Screen::draw(std::span<const TextLine> lines) const {
  std::string frame;
  for (size_t row = 0; row < lines.size(); ++row) {
    // Erasing after the text would take the last column of a full line with it.
    const std::string_view erase = row + 1 < lines.size() ? "\x1b[K" : "\x1b[J";
    frame += text("\x1b[{}H{}{}{}\x1b[m", row + 1, erase, escapeFor(lines[row].tone, colored_), lines[row].text);
  }
  show(frame);
}

void Screen::suspend() const {
  giveScreenBack();
  std::raise(SIGSTOP);
}

void Screen::resume() const {
  if (usualMode) {
    termios mode = *usualMode;
    mode.c_lflag &= ~(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  screenIsTaken = true;
  show(kEnterScreen);
}

TerminalEvents::TerminalEvents(const Screen* screen) : screen_(screen) {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // As under nohup, which a blocked signal would get past.
    struct sigaction inherited {};
    ::sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&taken, signal);
  }
  if (screen_) {
    for (const int signal : {SIGWINCH, SIGTSTP, SIGCONT}) sigaddset(&taken, signal);
    if (::isatty(STDIN_FILENO)) keyboard_ = STDIN_FILENO;
  }
  signals_ = Descriptor(::signalfd(-1, &taken, SFD_CLOEXEC));
  if (!signals_) throwErrno("wait for signals");
  ::pthread_sigmask(SIG_BLOCK, &taken, &blockedBefore_);
}

TerminalEvents::~TerminalEvents() {
  // A second Ctrl-C that is pending must not find the screen still taken.
  giveScreenBack();
  ::pthread_sigmask(SIG_SETMASK, &blockedBefore_, nullptr);
}

TerminalEvent TerminalEvents::waitUntil(Time deadline) {
  for (;;) {
    if (const std::optional<TerminalEvent> key = takeKey()) return *key;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - SteadyClock().now());
    std::array<pollfd, 2> sources{{{signals_.get(), POLLIN}, {keyboard_, POLLIN}}};
    const int ready = ::poll(sources.data(), sources.size(), static_cast<int>(std::max<int64_t>(left.count(), 0)));
    if (ready < 0 && errno != EINTR) throwErrno("wait for the next frame");
    if (ready == 0) return TerminalEvent::kTimeUp;
    if (sources[0].revents != 0) return takeSignal();
    if ((sources[1].revents & (POLLHUP | POLLERR)) != 0) return TerminalEvent::kQuit;
    if (sources[1].revents != 0) readKeys();
  }
}

TerminalEvent TerminalEvents::takeSignal() {
  signalfd_siginfo signal{};
  if (::read(signals_.get(), &signal, sizeof signal) < 0) throwErrno("read a signal");
  switch (signal.ssi_signo) {
    case SIGTSTP:
      screen_->suspend();
      return takeSignal();  // the SIGCONT
    case SIGCONT:
      screen_->resume();
      return TerminalEvent::kRedraw;
    case SIGWINCH:
      return TerminalEvent::kRedraw;
    default:
      return TerminalEvent::kQuit;
  }
}

void TerminalEvents::readKeys() {
  std::array<char, 256> keys;
  const ssize_t count = ::read(keyboard_, keys.data(), keys.size());
  if (count > 0) typed_.append(keys.data(), count);
  if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) keyboard_ = -1;
}

std::optional<TerminalEvent> TerminalEvents::takeKey() {
  static constexpr std::pair<std::string_view, TerminalEvent> kKeys[] = {
      {"q", TerminalEvent::kQuit},         {"\t", TerminalEvent::kNextView},      {"\f", TerminalEvent::kRedraw},
      {"k", TerminalEvent::kUp},           {"\x1b[A", TerminalEvent::kUp},        {"\x1bOA", TerminalEvent::kUp},
      {"j", TerminalEvent::kDown},         {"\x1b[B", TerminalEvent::kDown},      {"\x1bOB", TerminalEvent::kDown},
      {"\x1b[5~", TerminalEvent::kPageUp}, {"\x1b[6~", TerminalEvent::kPageDown}, {" ", TerminalEvent::kPageDown}};
  for (; !typed_.empty(); typed_.erase(0, 1)) {
    for (const auto& [bytes, event] : kKeys) {
      if (!typed_.starts_with(bytes)) continue;
      typed_.erase(0, bytes.size());
      return event;
    }
  }
  return std::nullopt;
}

}  // namespace braid::top
