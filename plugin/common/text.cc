#include "common/text.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <charconv>

namespace braid {
namespace {

// Whether a terminal, an editor or an XML parser would take it for more than a letter.
bool isControl(unsigned codePoint) {
  constexpr std::pair<unsigned, unsigned> kRanges[] = {
      {0x00, 0x1f},      // the C0 controls
      {0x7f, 0x9f},      // delete, and the C1 controls
      {0x2028, 0x202e},  // ends of lines, turns of direction
      {0x2066, 0x2069},  // more turns
      {0xfffe, 0xffff},  // not allowed in XML
  };
  return std::ranges::any_of(kRanges,
                             [&](auto range) { return codePoint >= range.first && codePoint <= range.second; });
}

struct Utf8Character {
  std::string_view bytes;
  std::optional<unsigned> codePoint;  // unset for one byte that starts no character
};

Utf8Character takeCharacter(std::string_view& raw) {
  rapidjson::MemoryStream input(raw.data(), raw.size());
  unsigned codePoint = 0;
  const bool valid = rapidjson::UTF8<>::Decode(input, &codePoint);
  const std::string_view bytes = raw.substr(0, valid ? input.Tell() : 1);
  raw.remove_prefix(bytes.size());
  return {bytes, valid ? std::optional(codePoint) : std::nullopt};
}

}  // namespace

std::string formatPacked(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

std::string printable(std::string_view raw) {
  std::string safe;
  while (!raw.empty()) {
    const auto [bytes, codePoint] = takeCharacter(raw);
    if (codePoint && !isControl(*codePoint)) {
      safe += bytes;
      continue;
    }
    for (const unsigned char byte : bytes) safe += text("\\x{:02x}", byte);
  }
  return safe;
}

std::string validUtf8(std::string_view raw) {
  std::string valid;
  while (!raw.empty()) {
    const auto [bytes, codePoint] = takeCharacter(raw);
    valid += codePoint ? bytes : "\ufffd";
  }
  return valid;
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
