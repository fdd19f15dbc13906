#include "env/nccl_conf.h"

#include <pwd.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace braid::env {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// NCCL goes by the password database, not by HOME.
std::string usersConf(const Environment& environment) {
  const std::string_view named = environment.get("NCCL_CONF_FILE");
  if (!named.empty()) return std::string(named);
  const passwd* const user = ::getpwuid(::getuid());
  return user != nullptr ? text("{}/.nccl.conf", user->pw_dir) : "";
}

// The first value of a name stands.
void addFromConf(const std::string& path, Environment::Variables& variables) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return;  // reading a pipe would leave NCCL nothing
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    const size_t equals = line.find('=');
    if (line.starts_with('#') || equals == std::string::npos) continue;
    variables.emplace(line.substr(0, equals), line.substr(equals + 1));
  }
}

}  // namespace

Environment asNcclSees(const Environment& environment) {
  Environment::Variables variables = environment.variables();
  addFromConf(usersConf(environment), variables);
  addFromConf("/etc/nccl.conf", variables);
  return Environment(std::move(variables));
}

}  // namespace braid::env
