#include "common/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <utility>

namespace braid {
namespace {

constexpr auto kLinePeriod = std::chrono::seconds(1);
constexpr int kLinesInBurst = 32;

class ForwardingSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  ForwardingSink(Log::Sink target, const char* prefix) : sink_(std::move(target)), prefix_(prefix) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    sink_(static_cast<Severity>(message.level - spdlog::level::info),
          prefix_ + printable({message.payload.data(), message.payload.size()}));
  }
  void flush_() override {}

  Log::Sink sink_;
  const char* prefix_;
};

}  // namespace

// The logger stays out of spdlog's registry, which belongs to the host program.
struct Log::State {
  State(Sink sink, const char* prefix) : logger("braid", std::make_shared<ForwardingSink>(std::move(sink), prefix)) {}

  spdlog::logger logger;
  std::mutex mutex;
  std::unordered_set<std::string> said;
  Time paidUntil{};  // for the sparing lines so far, at one for each period
  uint64_t leftOut = 0;
};

Log::Log(Sink sink, const char* prefix) : state_(std::make_unique<State>(std::move(sink), prefix)) {}

Log::~Log() = default;

void Log::writeOnce(Severity severity, const std::string& line) {
  const std::lock_guard lock(state_->mutex);
  if (state_->said.insert(line).second) write(severity, line);
}

void Log::report(Time now, const Incident& incident) {
  if (record) record(incident);
  writeSparingly(Severity::kAlert, now, incident.message);
}

void Log::writeSparingly(Severity severity, Time now, const std::string& line) {
  const std::lock_guard lock(state_->mutex);
  if (state_->paidUntil >= now + kLinesInBurst * kLinePeriod) {
    ++state_->leftOut;
    return;
  }
  state_->paidUntil = std::max(state_->paidUntil, now) + kLinePeriod;
  const uint64_t leftOut = std::exchange(state_->leftOut, 0);
  write(severity, leftOut == 0 ? line : text("{} ({} such lines before it were left out)", line, leftOut));
}

void Log::write(Severity severity, const std::string& line) {
  state_->logger.log(static_cast<spdlog::level::level_enum>(spdlog::level::info + static_cast<int>(severity)),
                     spdlog::string_view_t(line));
}

}  // namespace braid
