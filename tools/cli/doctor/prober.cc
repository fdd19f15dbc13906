#include "cli/doctor/prober.h"

#include <sched.h>

#include <cstring>
#include <deque>
#include <thread>

#include "common/codec.h"
#include "net/engine.h"

namespace braid::doctor {
namespace {

using namespace std::chrono_literals;

constexpr size_t kInFlight = 8;
// A flow is a start marker, then data, then an end marker. Messages grow with the bytes sent, so a slow link drains
// soon.
constexpr size_t kStartMarkerBytes = 8;
constexpr size_t kEndMarkerBytes = 16;
constexpr size_t kLeastDataBytes = 32 << 10;
constexpr size_t kMostDataBytes = 512 << 10;
// Of each message's end. Checking all would measure the processor.
constexpr size_t kCheckedBytes = 4096;

// Spins while a fast link needs it, and sleeps on a slow or a silent one.
class IdleBackoff {
 public:
  explicit IdleBackoff(const Clock& clock) : clock_(clock), busyAt_(clock.now()) {}

  void after(bool progress) {
    if (progress) busyAt_ = clock_.now();
    const Duration idle = clock_.now() - busyAt_;
    if (idle > 100us) std::this_thread::sleep_for(idle > 20ms ? 2ms : 200us);
  }

 private:
  const Clock& clock_;
  Time busyAt_;
};

class Prober {
 public:
  Prober(const std::vector<EnvVariable>& settings, const DoctorOptions& options) : patience_(options.patience) {
    for (const EnvVariable& variable : settings) variables_[variable.name] = variable.value;
  }

  std::string take(const ProbeStep& step) {
    const std::chrono::milliseconds duration(step.durationMs);
    if (step.kind == ProbeStep::kListen) return listen(step);
    if (step.kind == ProbeStep::kReceive) return codec::encode(receive(duration));
    step.kind == ProbeStep::kConnect ? connect(step.handle) : send(duration);
    return {};
  }

 private:
  std::string listen(const ProbeStep& step) {
    // A launcher may have bound this rank to one core, which all its rails would then share.
    cpu_set_t anywhere;
    std::memset(&anywhere, 0xff, sizeof anywhere);
    ::sched_setaffinity(0, sizeof anywhere, &anywhere);

    variables_["BRAID_ROUTES"] = step.routes;
    variables_["BRAID_TRANSPORT"] = step.rdma ? "verbs" : "tcp";
    variables_["BRAID_FAILOVER"] = "off";
    variables_["BRAID_CONNECT_TIMEOUT_MS"] = variables_["BRAID_PROBE_TIMEOUT_MS"] = std::to_string(patience_.count());
    engine_.emplace(
        Environment(variables_), [](Severity, const std::string&) {}, clock_);
    std::array<std::byte, Handle::kBytes> handle{};
    listener_ = engine_->listen(/*client=*/0, 0, handle);
    return {reinterpret_cast<const char*>(handle.data()), handle.size()};
  }

  void connect(const std::string& peer) {
    std::array<std::byte, Handle::kBytes> handle{};
    peer.copy(reinterpret_cast<char*>(handle.data()), handle.size());
    // The engine's own account of a failure is better than ours, so it gets the time to give it.
    const Time deadline = clock_.now() + patience_ + patience_ / 4;
    while (sender_ == nullptr || receiver_ == nullptr) {
      const bool late = clock_.now() > deadline;
      if (sender_ == nullptr) sender_ = engine_->connect(/*client=*/0, 0, handle, /*trafficClass=*/-1);
      if (receiver_ == nullptr) receiver_ = engine_->accept(listener_);
      if (late && (sender_ == nullptr || receiver_ == nullptr)) throw Error(Fault::kRemote, "no answer came");
      std::this_thread::sleep_for(1ms);
    }
    pattern_.resize(kMostDataBytes);
    for (size_t i = 0; i < pattern_.size(); ++i) pattern_[i] = static_cast<std::byte>(1 + i % 251);
    inbox_.resize(kInFlight * kMostDataBytes);
    patternMemory_ = sender_->registerMemory({pattern_.data(), pattern_.size()});
    inboxMemory_ = receiver_->registerMemory({inbox_.data(), inbox_.size()});
  }

  // The receiver measures the rate, so running out of time is no failure here.
  void send(Duration duration) {
    const Time deadline = clock_.now() + duration + patience_;
    Time stop = Time::max();
    std::deque<Request*> flying;
    size_t sent = 0;
    bool finished = false;
    for (IdleBackoff backoff(clock_); (!finished || !flying.empty()) && clock_.now() < deadline;) {
      const size_t dataBytes = std::clamp(sent / (8 * kInFlight), kLeastDataBytes, kMostDataBytes);
      const bool isLast = sent > kStartMarkerBytes && clock_.now() > stop;
      const size_t size = sent == 0 ? kStartMarkerBytes : isLast ? kEndMarkerBytes : dataBytes;
      Request* const request =
          finished || flying.size() == kInFlight ? nullptr : sender_->send({pattern_.data(), size}, 0, patternMemory_);
      if (request != nullptr) {
        if (sent == kStartMarkerBytes) stop = clock_.now() + duration;
        flying.push_back(request);
        sent += size;
        finished = isLast;
      }
      const bool done = !flying.empty() && sender_->test(*flying.front(), nullptr);
      if (done) flying.pop_front();
      backoff.after(request != nullptr || done);
    }
  }

  int64_t receive(Duration duration) {
    const Time deadline = clock_.now() + duration + patience_;
    std::optional<Time> start;
    std::deque<Request*> posted;
    size_t arrived = 0;
    size_t bytes = 0;
    int size = 0;
    for (IdleBackoff backoff(clock_); size != kEndMarkerBytes && clock_.now() < deadline;) {
      const ReceiveBuffer buffer{slot(arrived + posted.size()), kMostDataBytes, 0, inboxMemory_};
      Request* const request = posted.size() == kInFlight ? nullptr : receiver_->receive({&buffer, 1});
      if (request != nullptr) posted.push_back(request);
      const bool done = !posted.empty() && receiver_->test(*posted.front(), &size);
      if (done) {
        posted.pop_front();
        verify(slot(arrived++), size);
        if (start) bytes += size;
        start = start.value_or(clock_.now());
      }
      backoff.after(request != nullptr || done);
    }
    if (!start) throw Error(Fault::kRemote, "it connects, but then nothing arrives");
    if (bytes == 0) throw Error(Fault::kRemote, "small messages arrive and large ones do not, as when MTUs differ");
    return static_cast<int64_t>(8.0 * static_cast<double>(bytes) / toSeconds(clock_.now() - *start));
  }

  std::byte* slot(size_t message) { return &inbox_[message % kInFlight * kMostDataBytes]; }

  void verify(std::byte* message, size_t size) const {
    const size_t from = size - std::min(size, kCheckedBytes);
    if (std::memcmp(message + from, &pattern_[from], size - from) != 0) {
      throw Error(Fault::kRemote, "a message arrived with wrong bytes");
    }
    std::memset(message + from, 0, size - from);
  }

  const std::chrono::milliseconds patience_;
  const SteadyClock clock_{};
  Environment::Variables variables_;
  std::vector<std::byte> pattern_;
  std::vector<std::byte> inbox_;
  std::optional<Engine> engine_;
  Engine::ListenerId listener_ = 0;
  SendComm* sender_ = nullptr;
  RecvComm* receiver_ = nullptr;
  const Memory* patternMemory_ = nullptr;
  const Memory* inboxMemory_ = nullptr;
};

}  // namespace

std::function<std::string(const std::string&)> makeProber(const std::vector<EnvVariable>& settings,
                                                          const DoctorOptions& options) {
  return [prober = std::make_shared<Prober>(settings, options)](const std::string& step) {
    return prober->take(codec::decode<ProbeStep>(step));
  };
}

}  // namespace braid::doctor
