#include "common/text.h"

#include <algorithm>
#include <charconv>

#include "common/utf8.h"

namespace braid {
namespace {

// Whether a terminal, an editor or an XML parser would take it for more than a letter. UTF-8 sorts as its numbers do.
bool isControl(std::string_view character) {
  constexpr std::pair<std::string_view, std::string_view> kRanges[] = {
      {"\x7f", "\u009f"},
      {"\xe2\x80\xa8", "\xe2\x80\xae"},  // ends of lines, turns of direction
      {"\xe2\x81\xa6", "\xe2\x81\xa9"},  // more turns
      {"\xef\xbf\xbe", "\xef\xbf\xbf"},  // not allowed in XML
  };
  return character < " " || std::ranges::any_of(kRanges, [&](const auto& range) {
           return character >= range.first && character <= range.second;
         });
}

}  // namespace

std::string formatPacked(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

std::string printable(std::string_view raw) {
  std::string safe;
  while (!raw.empty()) {
    const size_t length = characterLength(raw);
    const std::string_view character = raw.substr(0, std::max<size_t>(length, 1));
    raw.remove_prefix(character.size());
    if (length != 0 && !isControl(character)) {
      safe += character;
      continue;
    }
    for (const unsigned char byte : character) safe += text("\\x{:02x}", byte);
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
