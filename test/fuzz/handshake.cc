// Two real engines connect, send a message, lose a route and send another. The input damages what they say meanwhile:
// the handle, hellos, their replies and all messages, those for later lanes too. So every handler is a few bytes away.
#include <sys/socket.h>

#include "net/engine.h"
#include "simulated_hosts.h"

namespace braid::fuzz {
namespace {

using namespace std::chrono_literals;

// The first byte of an input.
enum Setup : uint8_t { kSenderHasRdma = 1, kReceiverHasRdma = 2, kTwoLanes = 4, kBothNicsFail = 8, kOnlyVerbs = 16 };

// The rest is a list of these.
struct Damage {
  enum Kind : uint8_t { kOverwrite, kInsert, kCut, kRepeat, kEcho, kWithhold, kHangUp, kKinds };

  uint8_t write;  // the handle is 0
  uint8_t kind;
  uint8_t offset;
  std::string_view bytes;
};

constexpr size_t kFrameHead = 8;  // a message's type and length

class Saboteur {
 public:
  explicit Saboteur(Input& input) {
    while (!input.empty()) plan_.push_back({input.byte(), input.byte(), input.byte(), input.bytes(input.byte() % 64)});
  }

  void onWrite(int fd, std::string& bytes) {
    Input head(bytes);
    const auto type = head.take<uint32_t>();
    const bool isMessage = head.take<uint32_t>() + kFrameHead == bytes.size();
    if (isMessage) types += std::to_string(type);
    said.push_back(bytes);
    for (const Damage& damage : plan_) {
      if (damage.write % kMostWrites == said.size() - 1) apply(damage, fd, bytes, isMessage);
    }
  }

  std::vector<std::string> said;
  std::string types;  // of the messages, a digit each

 private:
  static constexpr size_t kMostWrites = 32;

  void apply(const Damage& damage, int fd, std::string& bytes, bool isMessage) const {
    const size_t at = damage.offset % (bytes.size() + 1);
    switch (damage.kind % Damage::kKinds) {
      case Damage::kOverwrite:
        damage.bytes.copy(bytes.data() + at, bytes.size() - at);
        return;
      case Damage::kInsert:
        bytes.insert(at, damage.bytes);
        break;
      case Damage::kCut:
        bytes.erase(at, 1 + damage.bytes.size());
        break;
      case Damage::kRepeat:
        if (bytes.size() < 1024) bytes += bytes;
        return;
      case Damage::kEcho:
        bytes = said[damage.offset % said.size()];
        return;
      case Damage::kWithhold:
        return bytes.clear();
      default:
        ::shutdown(fd, SHUT_RDWR);
        return;
    }
    if (isMessage && bytes.size() >= kFrameHead) bytes.replace(4, 4, packed(uint32_t(bytes.size() - kFrameHead)));
  }

  std::vector<Damage> plan_;
};

class Meeting {
 public:
  explicit Meeting(Input input) : setup_(input.byte()), saboteur_(input) {
    hosts_.switchboard.onSend = [this](int fd, std::string& bytes) {
      saboteur_.onWrite(fd, bytes);
      if (bytes.starts_with("BRAID") && bytes.size() == sizeof(Hello)) lastDialled_ = fd;
    };
    for (int host = 0; host < 2; ++host) {
      const bool hasRdma = (setup_ & (host == 0 ? kSenderHasRdma : kReceiverHasRdma)) != 0;
      Environment::Variables variables{{"BRAID_TRANSPORT", !hasRdma          ? "tcp"
                                                           : has(kOnlyVerbs) ? "verbs"
                                                                             : "auto"},
                                       {"BRAID_PROBE_TIMEOUT_MS", "20"},
                                       {"BRAID_CONNECT_TIMEOUT_MS", "50"}};
      if (has(kTwoLanes)) variables.emplace("BRAID_LANES", "2");
      engines_[host] = std::make_unique<Engine>(hosts_.enter(host, std::move(variables)), SimulatedHosts::log, hosts_,
                                                EventLoop::Stepped{});
    }
  }

  std::string run() {
    std::string outcome = "stalled";
    try {
      if (connect() && transfer()) {
        loseRoute();
        if (transfer()) outcome = "delivered twice";
      }
    } catch (const Error& error) {
      outcome = error.what();
      requireText(outcome);
    }
    return text("{}; messages {}", outcome, saboteur_.types);
  }

 private:
  bool has(Setup flag) const { return (setup_ & flag) != 0; }

  // Time passes the faster, the longer nobody has spoken.
  bool runUntil(const std::function<bool()>& reached) {
    for (int step = 0, quiet = 0; step < 200 && quiet < 16; ++step) {
      const size_t writes = saboteur_.said.size();
      if (reached()) return true;
      for (const auto& engine : engines_) engine->step();
      quiet = saboteur_.said.size() == writes ? quiet + 1 : 0;
      hosts_.pass(100us * (1 << std::min(quiet, 8)));
    }
    return false;
  }

  bool connect() {
    std::array<std::byte, Handle::kBytes> handle;
    const Engine::ListenerId listener = engines_[1]->listen(/*client=*/0, 0, handle);
    std::string carried = packed(handle);
    saboteur_.onWrite(-1, carried);
    handle = Input(carried).take<decltype(handle)>();
    const bool met = runUntil([&] {
      if (sender_ == nullptr) sender_ = engines_[0]->connect(/*client=*/0, 0, handle, -1);
      if (receiver_ == nullptr) receiver_ = engines_[1]->accept(listener);
      return sender_ != nullptr && receiver_ != nullptr;
    });
    if (!met) return false;
    source_ = sender_->registerMemory({message_.data(), message_.size()});
    target_ = receiver_->registerMemory({buffer_.data(), buffer_.size()});
    return true;
  }

  bool transfer() {
    const ReceiveBuffer posted{buffer_.data(), buffer_.size(), 0, target_};
    Request* const receive = receiver_->receive({&posted, 1});
    Request* send = nullptr;
    bool sent = false;
    bool received = false;
    int size = 0;
    const bool done = runUntil([&] {
      received = received || receiver_->test(*receive, &size);
      if (send == nullptr) send = sender_->send(message_, 0, source_);
      sent = sent || (send != nullptr && sender_->test(*send, nullptr));
      return sent && received;
    });
    require(size >= 0 && size <= static_cast<int>(buffer_.size()), "a message is no larger than its buffer");
    return done;
  }

  void loseRoute() {
    if (!has(kSenderHasRdma) || !has(kReceiverHasRdma)) ::shutdown(lastDialled_, SHUT_RDWR);
    for (int nic = 0; nic < (has(kBothNicsFail) ? 2 : 1); ++nic) hosts_.network->setLink({1, nic}, /*up=*/false);
  }

  const uint8_t setup_;
  Saboteur saboteur_;
  SimulatedHosts hosts_;
  std::vector<std::byte> message_ = std::vector<std::byte>(kMaxLargeEagerBytes + 1);
  std::vector<std::byte> buffer_ = message_;
  std::array<std::unique_ptr<Engine>, 2> engines_;
  SendComm* sender_ = nullptr;
  RecvComm* receiver_ = nullptr;
  Memory* source_ = nullptr;
  Memory* target_ = nullptr;
  int lastDialled_ = -1;
};

std::string runHandshake(std::string_view input) { return Meeting(Input(input)).run(); }

std::vector<Seed> handshakeSeeds() {
  constexpr uint8_t kRdma = kSenderHasRdma | kReceiverHasRdma;
  const auto overwrite = [](uint8_t write, uint8_t offset, const std::string& bytes) {
    return packed(write, Damage::kOverwrite, offset) + pieceOf(bytes);
  };
  std::vector<Seed> seeds;
  for (const int setup : {0, +kTwoLanes, +kSenderHasRdma, +kRdma, kRdma | kTwoLanes, kRdma | kBothNicsFail}) {
    seeds.push_back({packed(uint8_t(setup)), "delivered twice"});
  }
  seeds.push_back({packed(uint8_t{kReceiverHasRdma | kOnlyVerbs}), "forbids TCP"});
  seeds.push_back({'\0' + overwrite(0, 28, "\xc0"), "unreachable"});
  seeds.push_back({'\0' + overwrite(1, 8, "not the secret"), "does not know the handle's secret"});
  // The receiver's name, and then a refusal in place of its Ready.
  seeds.push_back({'\0' + overwrite(4, 12, "\n") + overwrite(6, 0, "\x01"), "connecting to \\x0a"});
  // Each write gets a neighbour in the corpus that changes nothing yet.
  for (const uint8_t setup : {uint8_t{kTwoLanes}, kRdma}) {
    for (uint8_t write = 3; write < 24; write += 2) {
      seeds.push_back({packed(setup) + overwrite(write, 8, "") + overwrite(write + 1, 8, ""), "delivered twice"});
    }
  }
  return seeds;
}

}  // namespace

const Target kHandshake{"handshake", runHandshake, handshakeSeeds};

}  // namespace braid::fuzz
