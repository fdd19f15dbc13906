#include "cli/shared/nccl_conf.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace braid {
namespace {

// NCCL goes by the password database, not by HOME.
std::string usersConf(const Environment& environment) {
  const std::string_view named = environment.get("NCCL_CONF_FILE");
  if (!named.empty()) return std::string(named);
  const passwd* const user = ::getpwuid(::getuid());
  return user != nullptr ? text("{}/.nccl.conf", user->pw_dir) : "";
}

ConfFile readConf(const std::string& path) {
  std::error_code notRegular;  // reading a pipe would leave NCCL nothing
  const uintmax_t size = std::filesystem::file_size(path, notRegular);
  if (notRegular || size > kMostConfBytes) return {.path = path, .tooLarge = !notRegular};
  std::string content(size, '\0');
  content.resize(std::ifstream(path).read(content.data(), static_cast<std::streamsize>(size)).gcount());
  return {path, parseNcclConf(content)};
}

}  // namespace

bool ConfLine::hasStrays() const {
  const auto isPlain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !std::ranges::all_of(name, isPlain) || trim(value) != value || value.starts_with('"') ||
         value.starts_with('\'') || value.find('\r') != std::string::npos;
}

std::vector<ConfLine> parseNcclConf(std::string_view content) {
  std::vector<ConfLine> lines;
  for (size_t number = 1; !content.empty(); ++number) {
    std::string_view line = content.substr(0, content.find('\n'));
    content.remove_prefix(std::min(line.size() + 1, content.size()));
    line = line.substr(0, line.find('\0'));
    if (line.ends_with('\r')) line.remove_suffix(1);
    const size_t equals = line.find('=');
    if (trim(line).starts_with('#') || equals == std::string_view::npos) continue;
    lines.push_back({number, std::string(line.substr(0, equals)), std::string(line.substr(equals + 1))});
  }
  return lines;
}

std::vector<ConfFile> readNcclConfs(const Environment& environment) {
  return {readConf(usersConf(environment)), readConf("/etc/nccl.conf")};
}

Environment asNcclSees(const Environment& environment) {
  Environment::Variables variables = environment.variables();
  for (const ConfFile& file : readNcclConfs(environment)) {
    for (const ConfLine& line : file.lines) variables.emplace(line.name, line.value);
  }
  return Environment(std::move(variables));
}

std::vector<ConfFile> loadNcclConfs() {
  std::vector<ConfFile> files = readNcclConfs(Environment::ofProcess());
  for (const ConfFile& file : files) {
    for (const ConfLine& line : file.lines) ::setenv(line.name.c_str(), line.value.c_str(), /*replace=*/0);
  }
  return files;
}

}  // namespace braid
