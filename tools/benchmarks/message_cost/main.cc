// The processor's time for a message: both ends of one connection in one thread, on verbs that complete at once.
#include <nccl/net.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "fabric/stock_library.h"
#include "instant_verbs.h"

namespace braid::cost {
namespace {

constexpr const char* kUsage =
    R"(usage: message-cost braid|stock LIBRARY rate|count|count-slow|idle-send|idle-receive KIB WINDOW
  LIBRARY  libnccl-net-braid.so, or an unstripped libnccl.so.2
  rate     prints the median and the best of several timings, in messages a second
  count    is for callgrind --toggle-collect='*cost::*::counted*', and so are the rest: count-slow sends at
           16 Gbit/s, where Braid measures every message, and the last two repeat an unfinished test
  KIB      a message's size, 17 to 512
  WINDOW   messages in flight, 1 to 8
)";

constexpr int kMostInFlight = 8;
constexpr int kLargestMessage = 512 << 10;
constexpr int kCountedCalls = 16800;  // any window divides these
constexpr int kTimedMessages = 12 * kCountedCalls;
constexpr int kTimings = 25;

// Under callgrind a plugin would take the port for a slow one, and act otherwise. So while instructions are counted,
// the time is what the messages would have taken on the wire. Other threads learn it only while this one sleeps, since
// callgrind would switch away from one that holds a lock, and count the wait.
std::atomic<int64_t> stoppedAt{0};
thread_local int64_t wireNanoseconds = 0;  // since then
thread_local uint64_t wireClockReads = 0;

// Braid measures anew at each of its ticks, which is part of what a message costs.
void letOtherThreadsRun() {
  constexpr std::chrono::nanoseconds kTick = std::chrono::milliseconds(10);
  if (stoppedAt == 0 || wireNanoseconds < kTick.count()) return;
  stoppedAt += std::exchange(wireNanoseconds, 0);
  std::this_thread::sleep_for(3 * kTick);
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error("the plugin returned " + std::to_string(result));
}

void showWarning(ncclDebugLogLevel level, unsigned long, const char*, int, const char* format, ...) {
  if (level != NCCL_LOG_WARN) return;
  va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  std::fputc('\n', stderr);
}

ncclResult_t ignoreEvent(void**, int, void*, int64_t, void*) { return ncclSuccess; }

const ncclNet_v12_t& load(std::string_view side, const char* path) {
  if (side == "stock") return *static_cast<const ncclNet_v12_t*>(fabric::StockLibrary(path).find("ncclNetIb"));
  void* const library = dlopen(path, RTLD_NOW);
  void* const table = library != nullptr ? dlsym(library, "ncclNetPlugin_v12") : nullptr;
  if (table == nullptr) throw std::runtime_error(dlerror());
  return *static_cast<const ncclNet_v12_t*>(table);
}

class Loop {
 public:
  struct End {
    void* connection = nullptr;
    void* memory = nullptr;
    std::vector<std::byte> buffer;
    std::array<void*, kMostInFlight> requests{};
  };

  Loop(const ncclNet_v12_t& net, int bytes, int window) : net_(net), bytes_(bytes), window_(window) {
    void* context = nullptr;
    void* listener = nullptr;
    ncclNetCommConfig_v12_t config{NCCL_NET_TRAFFIC_CLASS_UNDEF};
    ncclNetDeviceHandle_v12_t* unused = nullptr;
    std::array<std::byte, NCCL_NET_HANDLE_MAXSIZE> handle{};
    int devices = 0;
    check(net.init(&context, 0, &config, showWarning, ignoreEvent));
    check(net.devices(&devices));
    check(net.listen(context, 0, handle.data(), &listener));
    while (sender.connection == nullptr || receiver.connection == nullptr) {
      if (sender.connection == nullptr) check(net.connect(context, 0, handle.data(), &sender.connection, &unused));
      if (receiver.connection == nullptr) check(net.accept(listener, &receiver.connection, &unused));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    for (End* end : {&sender, &receiver}) {
      end->buffer.resize(static_cast<size_t>(bytes) * window);
      check(net.regMr(end->connection, end->buffer.data(), end->buffer.size(), NCCL_PTR_HOST, &end->memory));
    }
  }

  void post() {
    for (int i = 0; i < window_; ++i) {
      void* data = &receiver.buffer[i * bytes_];
      void* event = nullptr;
      size_t size = bytes_;
      int tag = 0;
      void*& request = receiver.requests[i] = nullptr;
      while (request == nullptr)
        check(net_.irecv(receiver.connection, 1, &data, &size, &tag, &receiver.memory, &event, &request));
    }
    for (int i = 0; i < window_; ++i) {
      void*& request = sender.requests[i] = nullptr;
      while (request == nullptr)
        check(net_.isend(sender.connection, &sender.buffer[i * bytes_], bytes_, 0, sender.memory, nullptr, &request));
    }
  }

  bool isDone(void* request) const {
    int done = 0;
    int size = 0;
    check(net_.test(request, &done, &size));
    if (done != 0 && std::cmp_not_equal(size, bytes_)) throw std::runtime_error("a message has the wrong size");
    return done != 0;
  }

  void move(int messages) {
    for (; messages > 0; messages -= window_) {
      post();
      wireNanoseconds += static_cast<int64_t>(window_ * bytes_ / bytesPerNanosecond);
      for (const End* end : {&sender, &receiver}) {
        for (int i = 0; i < window_;) i += isDone(end->requests[i]) ? 1 : 0;
      }
      letOtherThreadsRun();
    }
  }

  End sender;
  End receiver;
  size_t bytesPerNanosecond = kPortBytesPerNanosecond;

 private:
  const ncclNet_v12_t& net_;
  const size_t bytes_;
  const int window_;
};

[[gnu::noinline]] void countedMessages(Loop& loop) { loop.move(kCountedCalls); }

[[gnu::noinline]] void countedTests(const Loop& loop, const Loop::End& end) {
  for (int i = 0; i < kCountedCalls; ++i) {
    if (loop.isDone(end.requests.front())) throw std::runtime_error("a request finished with no completion");
  }
}

void count(Loop& loop, std::string_view mode) {
  stoppedAt = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (mode == "count-slow") loop.bytesPerNanosecond = 2;
  loop.move(kCountedCalls / 10);
  completionsAreHeld = mode.starts_with("idle");
  if (completionsAreHeld) loop.post();
  wireClockReads = 0;
  if (completionsAreHeld) {
    countedTests(loop, mode == "idle-send" ? loop.sender : loop.receiver);
  } else {
    countedMessages(loop);
  }
  std::printf("{\"calls\": %d, \"clock_reads\": %lu}\n", kCountedCalls, wireClockReads);
}

void time(Loop& loop) {
  std::array<double, kTimings> rates{};
  for (double& rate : rates) {
    const auto start = std::chrono::steady_clock::now();
    loop.move(kTimedMessages);
    rate = kTimedMessages / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(rates.begin(), rates.end());
  std::printf("{\"median\": %.0f, \"best\": %.0f}\n", rates[kTimings / 2], rates.back());
}

bool parse(std::string_view text, int least, int most, int& value) {
  return std::from_chars(text.begin(), text.end(), value).ptr == text.end() && value >= least && value <= most;
}

bool isOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

int run(std::span<char*> words) {
  int kib = 0;
  int window = 0;
  if (words.size() != 5 || !isOneOf(words[0], {"braid", "stock"}) ||
      !isOneOf(words[2], {"rate", "count", "count-slow", "idle-send", "idle-receive"}) ||
      !parse(words[3], (kLongestCopiedWrite >> 10) + 1, kLargestMessage >> 10, kib) ||
      !parse(words[4], 1, kMostInFlight, window)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IBVERBS_LIB", "libibverbs.so.1", 1);
  Loop loop(load(words[0], words[1]), kib << 10, window);
  if (const std::string_view mode = words[2]; mode == "rate") {
    time(loop);
  } else {
    count(loop, mode);
  }
  return 0;
}

}  // namespace

extern "C" int clock_gettime(clockid_t clock, timespec* time) {
  static const auto real = reinterpret_cast<decltype(&clock_gettime)>(dlsym(RTLD_NEXT, "clock_gettime"));
  if (stoppedAt == 0) return real(clock, time);
  const int64_t wire = stoppedAt + wireNanoseconds;
  ++wireClockReads;
  *time = {wire / std::nano::den, wire % std::nano::den};
  return 0;
}

}  // namespace braid::cost

int main(int count, char** words) {
  int status = 1;
  try {
    status = braid::cost::run(std::span(words, count).subspan(1));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "message-cost: %s\n", error.what());
  }
  std::fflush(stdout);
  std::_Exit(status);  // a plugin would wait for its requests, by a clock that has stopped
}
