#include "common/text_file.h"

#include <fcntl.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "common/descriptor.h"

namespace braid {
namespace {

std::string withPlainLineEnds(std::string_view content) {
  std::string plain;
  for (size_t i = 0; i < content.size(); ++i) {
    if (!content.substr(i).starts_with("\r\n")) plain += content[i] == '\r' ? '\n' : content[i];
  }
  return plain;
}

// This is where RapidJSON writes.
struct StringSink {
  using Ch = char;
  void Put(char byte) { content += byte; }

  std::string content;
};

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

// RapidJSON's stream tells the encodings apart by itself, and is only headers. iconv does not tell them apart, and its
// UTF-16 is a module that small installations of glibc leave out.
std::string decodeText(std::string_view content, std::string_view name) {
  using Transcoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  rapidjson::MemoryStream bytes(content.data(), content.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(bytes);
  StringSink output;
  bool valid = true;
  while (valid && input.Peek() != 0) valid = Transcoder::Transcode(input, output);

  std::string decoded = withPlainLineEnds(output.content);
  if (valid && bytes.Tell() == content.size()) return decoded;
  throw errorInFile(name, 1 + std::ranges::count(decoded, '\n'),
                    valid ? "a NUL byte is not text; save the file as UTF-8 text"
                          : "the text is not valid UTF-8 or UTF-16; save the file as UTF-8");
}

Error errorInFile(std::string_view name, size_t line, std::string_view message) {
  constexpr size_t kKept = 250;  // at each end, where the cause and the fix are
  std::string brief(message);
  if (brief.size() > 2 * kKept) brief.replace(kKept, brief.size() - 2 * kKept, "...");
  return {Fault::kUsage, "{}:{}: {}", printable(name), line, printable(brief)};
}

}  // namespace braid
