// A Chakra file as plain records, which refer to its bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace braid::collective::chakra {

class Attributes {
 public:
  struct Entry {
    std::string_view name;
    std::optional<int64_t> number;
    std::optional<std::string_view> words;
  };

  void add(const Entry& entry) { entries_.push_back(entry); }

  std::optional<std::string_view> words(std::string_view name) const { return find(name).words; }
  std::optional<int64_t> number(std::string_view name) const { return find(name).number; }
  // Throws if it is out of range, or if it is absent and there is no `otherwise`.
  int64_t number(std::string_view name, int64_t least, int64_t most, std::optional<int64_t> otherwise = {}) const;

 private:
  Entry find(std::string_view name) const;

  std::vector<Entry> entries_;
};

struct NodeRecord {
  uint64_t id = 0;
  int32_t type = 0;
  std::vector<uint64_t> parents;
  Attributes attributes;
};

// Both throw if the file is damaged.
class RecordReader {
 public:
  explicit RecordReader(std::string_view content);

  const Attributes& metadata() const { return metadata_; }
  std::optional<NodeRecord> next();

 private:
  std::string_view takeRecord();

  std::string_view content_;
  std::string_view rest_;
  Attributes metadata_;
};

}  // namespace braid::collective::chakra
