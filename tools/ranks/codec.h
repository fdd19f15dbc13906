// Turns values into the bodies of messages, and back.
#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace braid::ranks {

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

}  // namespace braid::ranks
