// The bytes of handshake messages. Reading checks every length against what is there.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "common/error.h"

namespace braid {

// No padding that could leak, and no value that is not valid.
template <typename T>
concept PlainBytes = std::has_unique_object_representations_v<T> && !std::is_same_v<T, bool> &&
                     (!std::is_enum_v<T> || std::is_same_v<T, std::byte>);

class Writer {
 public:
  template <PlainBytes T>
  void put(const T& value) {
    const size_t used = bytes_.size();
    bytes_.resize(used + sizeof value);
    std::memcpy(&bytes_[used], &value, sizeof value);
  }

  template <typename Container>
  void putList(const Container& items) {
    put(static_cast<uint32_t>(items.size()));
    for (const auto& item : items) put(item);
  }

  void putText(std::string_view words) { putList(words.substr(0, kMaxText)); }

  const std::vector<std::byte>& bytes() const { return bytes_; }

  static constexpr uint32_t kMaxText = 2048;

 private:
  std::vector<std::byte> bytes_;
};

class Reader {
 public:
  explicit Reader(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  template <PlainBytes T>
  T get() {
    if (bytes_.size() - used_ < sizeof(T)) throw Error(Fault::kRemote, "a handshake message is cut short");
    T value;
    std::memcpy(&value, &bytes_[used_], sizeof value);
    used_ += sizeof value;
    return value;
  }

  // A count, an index or a choice.
  uint32_t getBetween(uint32_t least, size_t most, const char* what) {
    const auto value = get<uint32_t>();
    if (value < least || value > most) {
      throw Error(Fault::kRemote, "a handshake message gives {} as {}, not from {} to {}", what, value, least, most);
    }
    return value;
  }

  template <PlainBytes T>
  std::vector<T> getList(uint32_t least, uint32_t most, const char* what) {
    std::vector<T> items(getBetween(least, most, what));
    for (T& item : items) item = get<T>();
    return items;
  }

  std::string getText() {
    const auto characters = getList<char>(0, Writer::kMaxText, "the length of a text");
    return printable({characters.data(), characters.size()});
  }

 private:
  std::vector<std::byte> bytes_;
  size_t used_ = 0;
};

}  // namespace braid
