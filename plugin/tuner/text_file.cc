#include "tuner/text_file.h"

#include <fcntl.h>
#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/descriptor.h"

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

std::string fromUtf16(std::string input, std::string_view name) {
  std::string output(input.size() * 2, '\0');
  const iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    throw errorInFile(name, 1, "this host's C library cannot read UTF-16; save the file as UTF-8");
  }
  char* from = input.data();
  char* to = output.data();
  size_t unread = input.size();
  size_t room = output.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  output.resize(output.size() - room);
  if (unread > 0) throw errorInFile(name, lineAfter(output), "the UTF-16 text is damaged; save the file as UTF-8");
  return output;
}

}  // namespace

std::string readSmallFile(const std::string& path, std::string_view advice) {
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
  while (content.size() <= kMostFileBytes) {
    const ssize_t got = ::read(file.get(), block.data(), block.size());
    if (got == 0) return content;
    if (got > 0) {
      content.append(block.data(), got);
    } else if (errno != EINTR) {
      throw refusal(describeErrno(errno), advice);
    }
  }
  throw refusal(text("the file is over the limit of {} MiB", kMostFileBytes >> 20), "check the path, or shorten it");
}

std::string decodeText(std::string_view content, std::string_view name) {
  constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
  const bool utf16 = content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff");
  std::string decoded = utf16 ? fromUtf16(std::string(content), name) : std::string(content);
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
