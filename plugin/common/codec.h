// The bytes of the messages that Braid's processes send each other. Numbers have their own width and the host's byte
// order. Reading checks every length against what is there.
#pragma once

#include <bit>
#include <concepts>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "common/error.h"

namespace braid::codec {

static_assert(std::endian::native == std::endian::little, "the hosts of a job must agree on the byte order");

// Such a type has no padding that could leak, and no bit pattern that is not a valid value.
template <typename T>
concept PlainBytes = std::has_unique_object_representations_v<T> && !std::is_same_v<T, bool> &&
                     (!std::is_enum_v<T> || std::is_same_v<T, std::byte>);

class Writer {
 public:
  static constexpr uint32_t kMaxText = 2048;

  template <PlainBytes T>
  void put(const T& value) {
    append(&value, sizeof value);
  }

  template <typename Container>
  void putList(const Container& items) {
    put(static_cast<uint32_t>(items.size()));
    for (const auto& item : items) put(item);
  }

  // This is for words that the peer may log. Those past kMaxText are dropped.
  void putText(std::string_view words) { putList(words.substr(0, kMaxText)); }

  // Writes whole values. A value is an integer, a bool, a string of any bytes, a vector of values, or a struct whose
  // `fields(visit)` passes its values to `visit`.
  void operator()(auto&... values) { (putValue(values), ...); }

  const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  void append(const void* data, size_t size) {
    const size_t used = bytes_.size();
    bytes_.resize(used + size);
    if (size != 0) std::memcpy(&bytes_[used], data, size);
  }

  template <std::integral Integer>
  void putValue(Integer value) {
    put<std::conditional_t<std::is_same_v<Integer, bool>, uint8_t, Integer>>(value);
  }
  void putValue(std::string& value) {
    put(static_cast<uint32_t>(value.size()));
    append(value.data(), value.size());
  }
  template <typename Value>
  void putValue(std::vector<Value>& values) {
    put(static_cast<uint32_t>(values.size()));
    for (Value& value : values) putValue(value);
  }
  template <typename Struct>
  auto putValue(Struct& value) -> decltype(value.fields(*this)) {
    value.fields(*this);
  }

  std::vector<std::byte> bytes_;
};

class Reader {
 public:
  // Errors begin with `subject`.
  explicit Reader(std::vector<std::byte> bytes, const char* subject = "a handshake message")
      : bytes_(std::move(bytes)), subject_(subject) {}

  template <PlainBytes T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

  // Reads a count, an index or a choice.
  uint32_t getBetween(uint32_t least, size_t most, const char* what) {
    const auto value = get<uint32_t>();
    if (value < least || value > most) {
      throw Error(Fault::kRemote, "{} gives {} as {}, not from {} to {}", subject_, what, value, least, most);
    }
    return value;
  }

  template <PlainBytes T>
  std::vector<T> getList(uint32_t least, uint32_t most, const char* what) {
    std::vector<T> items(getBetween(least, most, what));
    for (T& item : items) item = get<T>();
    return items;
  }

  // The text is safe to log.
  std::string getText() {
    const auto characters = getList<char>(0, Writer::kMaxText, "the length of a text");
    return printable({characters.data(), characters.size()});
  }

  // Reads what the Writer's call operator wrote.
  void operator()(auto&... values) { (getValue(values), ...); }

 private:
  const std::byte* take(size_t size) {
    if (bytes_.size() - used_ < size) throw Error(Fault::kRemote, "{} is cut short", subject_);
    used_ += size;
    return bytes_.data() + used_ - size;
  }

  void getValue(bool& value) { value = get<uint8_t>() != 0; }
  template <std::integral Integer>
  void getValue(Integer& value) {
    value = get<Integer>();
  }
  void getValue(std::string& value) {
    const auto size = get<uint32_t>();
    value.assign(reinterpret_cast<const char*>(take(size)), size);
  }
  // The vector grows as its values are read, so that a false count cannot claim memory.
  template <typename Value>
  void getValue(std::vector<Value>& values) {
    for (auto left = get<uint32_t>(); left > 0; --left) getValue(values.emplace_back());
  }
  template <typename Struct>
  auto getValue(Struct& value) -> decltype(value.fields(*this)) {
    value.fields(*this);
  }

  std::vector<std::byte> bytes_;
  const char* subject_;
  size_t used_ = 0;
};

// Makes a message of one value. It must be decoded as the very same type.
template <typename Value>
std::string encode(Value value) {
  Writer writer;
  writer(value);
  return {reinterpret_cast<const char*>(writer.bytes().data()), writer.bytes().size()};
}

template <typename Value>
Value decode(std::string_view message) {
  const auto bytes = std::as_bytes(std::span(message));
  Reader reader({bytes.begin(), bytes.end()}, "a control message");
  Value value{};
  reader(value);
  return value;
}

}  // namespace braid::codec
