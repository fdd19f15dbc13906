#include "tuner/text_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "common/descriptor.h"

namespace braid::tuner {
namespace {

std::string withPlainLineEnds(std::string_view content) {
  std::string plain;
  for (size_t i = 0; i < content.size(); ++i) {
    if (!content.substr(i).starts_with("\r\n")) plain += content[i] == '\r' ? '\n' : content[i];
  }
  return plain;
}

size_t lineAfter(std::string_view start) { return 1 + std::ranges::count(withPlainLineEnds(start), '\n'); }

void appendCharacter(std::string& utf8, char32_t character) {
  constexpr std::array<uint8_t, 4> kLeads{0, 0xc0, 0xe0, 0xf0};
  int followers = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  utf8 += static_cast<char>(kLeads[followers] | character >> 6 * followers);
  while (followers-- > 0) utf8 += static_cast<char>(0x80 | (character >> 6 * followers & 0x3f));
}

// Not by iconv, whose UTF-16 is a module that small installations of glibc leave out.
std::string fromUtf16(std::string_view input, std::string_view name) {
  const size_t high = input.starts_with('\xff') ? 1 : 0;
  std::string output;
  const auto damaged = [&] {
    return errorInFile(name, lineAfter(output), "the UTF-16 text is damaged; save the file as UTF-8");
  };
  const auto takeUnit = [&] {
    if (input.size() < 2) throw damaged();
    const char32_t unit = static_cast<uint8_t>(input[high]) << 8 | static_cast<uint8_t>(input[1 - high]);
    input.remove_prefix(2);
    return unit;
  };
  while (!input.empty()) {
    char32_t character = takeUnit();
    if ((character & 0xf800) == 0xd800) {
      const char32_t second = takeUnit();
      if (character >= 0xdc00 || (second & 0xfc00) != 0xdc00) throw damaged();
      character = 0x10000 + ((character & 0x3ff) << 10 | (second & 0x3ff));
    }
    appendCharacter(output, character);
  }
  return output;
}

}  // namespace

std::string readSmallFile(const std::string& path, std::string_view advice, size_t mostBytes) {
  const auto refusal = [&](std::string_view cause, std::string_view fix) {
    return Error(Fault::kUsage, "{}: {}; {}", printable(path), cause, fix);
  };
  // Without O_NONBLOCK, opening a FIFO waits for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) throw refusal(describeErrno(errno), advice);
  if (S_ISDIR(status.st_mode)) throw refusal("this is a directory", advice);
  if (!S_ISREG(status.st_mode)) throw refusal("this is not a regular file", advice);

  std::string content;
  std::array<char, 4096> block;
  const bool fits = std::cmp_less_equal(status.st_size, mostBytes);
  if (fits) content.reserve(status.st_size);
  while (fits && content.size() <= mostBytes) {
    const ssize_t got = ::read(file.get(), block.data(), block.size());
    if (got == 0) return content;
    if (got > 0) {
      content.append(block.data(), got);
    } else if (errno != EINTR) {
      throw refusal(describeErrno(errno), advice);
    }
  }
  throw refusal(text("the file is over the limit of {} MiB", mostBytes >> 20), "check the path, or shorten it");
}

std::string decodeText(std::string_view content, std::string_view name) {
  constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
  const bool utf16 = content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff");
  std::string decoded = utf16 ? fromUtf16(content, name) : std::string(content);
  if (decoded.starts_with(kUtf8Mark)) decoded.erase(0, kUtf8Mark.size());
  if (const size_t zero = decoded.find('\0'); zero != std::string::npos) {
    throw errorInFile(name, lineAfter(decoded.substr(0, zero)), "a NUL byte is not text; save the file as UTF-8 text");
  }
  return withPlainLineEnds(decoded);
}

Error errorInFile(std::string_view name, size_t line, std::string_view message) {
  constexpr size_t kKept = 250;  // at each end, where the cause and the fix are
  std::string brief(message);
  if (brief.size() > 2 * kKept) brief.replace(kKept, brief.size() - 2 * kKept, "...");
  return {Fault::kUsage, "{}:{}: {}", printable(name), line, printable(brief)};
}

}  // namespace braid::tuner
