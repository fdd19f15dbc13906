#include "common/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/random.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <tuple>
#include <utility>

#include "common/descriptor.h"
#include "common/error.h"

namespace braid {
namespace {

class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

 private:
  sigset_t previous_{};
};

}  // namespace

std::optional<std::string> readLine(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 512> buffer{};
  const ssize_t length = file ? ::read(file.get(), buffer.data(), buffer.size()) : -1;
  if (length < 0) return std::nullopt;
  const std::string_view content(buffer.data(), length);
  return std::string(trim(content.substr(0, content.find('\n'))));
}

std::string resolvePath(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return ::realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

std::string hostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

void fillRandom(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::getrandom(bytes.data(), bytes.size(), 0);
    if (count < 0 && errno != EINTR) throwErrno("get random bytes");
    if (count > 0) bytes = bytes.subspan(count);
  }
}

std::thread startThread(const char* name, std::function<void()> body) {
  const BlockedSignals inherited;
  return std::thread([name, run = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    run();
  });
}

void startDetachedThread(const char* name, std::function<void()> body) {
  using Start = std::pair<const char*, std::function<void()>>;
  const auto run = [](void* owned) -> void* {
    const std::unique_ptr<Start> start(static_cast<Start*>(owned));
    pthread_setname_np(pthread_self(), start->first);
    start->second();
    return nullptr;
  };
  auto start = std::make_unique<Start>(name, std::move(body));
  const BlockedSignals inherited;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run, start.get());
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category());
  std::ignore = start.release();
}

}  // namespace braid
