#include "base/text.h"

#include <algorithm>
#include <charconv>

namespace braid {

std::string formatPacked(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

std::string printable(std::string_view raw) {
  std::string safe;
  for (const unsigned char byte : raw) {
    if (byte < 0x20 || byte == 0x7f) {
      safe += text("\\x{:02x}", byte);
    } else {
      safe += static_cast<char>(byte);
    }
  }
  return safe;
}

std::string_view trim(std::string_view input) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = input.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return input.substr(first, input.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view input) {
  std::string lower(input);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view input, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!input.empty()) {
    const size_t end = std::min(input.find_first_of(separators), input.size());
    if (const auto part = trim(input.substr(0, end)); !part.empty()) parts.push_back(part);
    input.remove_prefix(std::min(end + 1, input.size()));
  }
  return parts;
}

void appendItem(std::string& list, std::string_view item, std::string_view separator) {
  if (!list.empty()) list += separator;
  list += item;
}

std::optional<int64_t> parseInteger(std::string_view input) {
  int64_t value = 0;
  const char* end = input.data() + input.size();
  const auto [stop, error] = std::from_chars(input.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace braid
