// The control messages between the coordinator and its ranks. No benchmark data travels this way.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "bench/options.h"

namespace braid::bench {

// A value is an integer, a string, a vector of values, or a struct whose `fields(visit)` lists its values.
class Encoder {
 public:
  template <class... Values>
  void operator()(Values&... values) {
    (put(values), ...);
  }
  std::string bytes;

 private:
  void put(std::integral auto value) {
    for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(static_cast<uint64_t>(value) >> shift);
  }
  void put(std::string& text) {
    put(text.size());
    bytes += text;
  }
  template <class Value>
  void put(std::vector<Value>& values) {
    put(values.size());
    for (Value& value : values) put(value);
  }
  template <class Struct>
  auto put(Struct& value) -> decltype(value.fields(*this)) {
    value.fields(*this);
  }
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <class... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

 private:
  std::string_view take(size_t count) {
    if (count > rest_.size()) throw std::runtime_error("a control message is cut short; run one build on every rank");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  uint64_t number() {
    const std::string_view bytes = take(8);
    uint64_t value = 0;
    for (int i = 0; i < 8; ++i) value |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
    return value;
  }
  template <std::integral Integer>
  void get(Integer& value) {
    value = static_cast<Integer>(number());
  }
  void get(std::string& text) { text = take(number()); }
  template <class Value>
  void get(std::vector<Value>& values) {
    for (uint64_t left = number(); left > 0; --left) get(values.emplace_back());
  }
  template <class Struct>
  auto get(Struct& value) -> decltype(value.fields(*this)) {
    value.fields(*this);
  }

  std::string_view rest_;
};

template <class Value>
std::string encode(Value value) {
  Encoder encoder;
  encoder(value);
  return std::move(encoder.bytes);
}

template <class Value>
Value decode(std::string_view bytes) {
  Value value{};
  Decoder decoder(bytes);
  decoder(value);
  return value;
}

struct Message {
  enum Kind : char {
    kStep,      // a rank's part in the next step of the run, or the coordinator's answer
    kProgress,  // the rank has got something done since it last spoke; the body says what it is doing
    kAlive,     // it has not; also the coordinator's answer to both
    kFailure,   // the body says why
  };
  Kind kind;
  std::string body;
};

// Messages over a stream socket.
class Wire {
 public:
  // A send gives up after `timeout`.
  Wire(Descriptor socket, Clock::duration timeout);

  // A failure closes the wire, which `closed` then shows.
  void send(Message::Kind kind, std::string_view body = {});
  // Never blocks.
  std::optional<Message> receive();

  bool closed() const { return closed_; }
  int fd() const { return socket_.get(); }

 private:
  Descriptor socket_;
  std::string unread_;
  bool closed_ = false;
};

// Rank 0 has a socket for every rank. NCCL does the same, and plugins count on it.
void raiseDescriptorLimit();

// Returns true once `fd` has one of poll's `events` or has failed, and false after `limit`.
bool waitFor(int fd, short events, Clock::duration limit);

// What a rank says at each step, in this order. coordinator.cc and rank.cc are the two sides of the conversation.

struct Greeting {
  std::string sharedOptions;
  std::string host;
  std::string pluginPath;
  std::string pluginName;
  int netVersion;
  std::vector<std::string> devices;  // those in use

  void fields(auto& visit) { visit(sharedOptions, host, pluginPath, pluginName, netVersion, devices); }
};

// By peer: the handles of that peer's channels, end to end.
using Handles = std::vector<std::string>;

struct RailBytes {
  std::string name;
  uint64_t sent;
  uint64_t received;

  void fields(auto& visit) { visit(name, sent, received); }
};

// The payload of the receives that completed in each interval of --progress.
struct Progress {
  int64_t startNs = 0;  // of the first interval, on the rank's monotonic clock
  std::vector<uint64_t> bytes;

  // Intervals start at multiples of their length, so that those of ranks which share a clock line up.
  void add(Clock::time_point when, std::chrono::nanoseconds interval, uint64_t received);
  void fields(auto& visit) { visit(startNs, bytes); }
};

struct Totals {
  uint64_t messagesSent;
  std::vector<RailBytes> devices;  // what the benchmark drove through each device
  std::vector<RailBytes> rails;    // what the plugin logged, if it did
  Progress progress;
  int64_t connectNs = 0;

  void fields(auto& visit) { visit(messagesSent, devices, rails, progress, connectNs); }
};

}  // namespace braid::bench
