#include "cli/bench/plugin_log.h"

#include <strings.h>

#include <charconv>
#include <cstdlib>

#include "cli/shared/text.h"
#include "driver/plugin.h"

namespace braid::bench {

std::shared_ptr<PluginLog> PluginLog::install(int rank) {
  const char* debug = std::getenv("NCCL_DEBUG");
  const auto is = [&](const char* level) { return debug != nullptr && strcasecmp(debug, level) == 0; };
  const ncclDebugLogLevel shown = is("TRACE") ? NCCL_LOG_TRACE : is("INFO") ? NCCL_LOG_INFO : NCCL_LOG_WARN;
  auto log = std::make_shared<PluginLog>();
  driver::setLogSink([=](ncclDebugLogLevel level, unsigned long /*flags*/, std::string_view line) {
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (level <= shown) printError(text("[{}] {} {}", rank, level == NCCL_LOG_WARN ? "WARN" : "INFO", line));
    if (auto rails = parseRailLine(line)) {
      const std::lock_guard lock(log->mutex_);
      log->rails_ = std::move(*rails);
    }
  });
  return log;
}

std::optional<std::vector<RailBytes>> parseRailLine(std::string_view line) {
  constexpr std::string_view kLead = "NET/Braid: bytes sent/received:";
  if (!line.starts_with(kLead)) return std::nullopt;
  line.remove_prefix(kLead.size());

  std::vector<RailBytes> rails;
  while (line.starts_with(' ')) {
    const std::string_view entry = line.substr(1, line.find(' ', 1) - 1);
    line.remove_prefix(1 + entry.size());
    const size_t equals = entry.rfind('=');
    if (equals == std::string_view::npos) return std::nullopt;
    RailBytes rail{std::string(entry.substr(0, equals))};
    const auto sent = std::from_chars(entry.begin() + equals + 1, entry.end(), rail.sent);
    if (sent.ec != std::errc() || sent.ptr == entry.end() || *sent.ptr != '/') return std::nullopt;
    const auto received = std::from_chars(sent.ptr + 1, entry.end(), rail.received);
    if (received.ec != std::errc() || received.ptr != entry.end()) return std::nullopt;
    rails.push_back(std::move(rail));
  }
  return rails;
}

}  // namespace braid::bench
