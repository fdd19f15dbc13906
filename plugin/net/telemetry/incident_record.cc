#include "net/telemetry/incident_record.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <set>
#include <utility>

#include "net/telemetry/incident_file.h"
#include "net/telemetry/incident_layout.h"
#include "net/telemetry/self.h"

namespace braid::telemetry {
namespace {

// A healthy job waits for its peers, but never for a route.
constexpr Duration kRouteStallAfter = std::chrono::seconds(1);
// Launchers wake a stopped rank just before they kill it. So the last stall is over only once the job has outlived it.
constexpr Duration kOutlivedAfter = std::chrono::seconds(3);
constexpr Duration kPatienceAtExit = std::chrono::seconds(1);
constexpr size_t kMostWaitsInLine = 64;
constexpr size_t kMostMessageLetters = 1024;

// It is all ASCII, so a line that is cut short spoils no character.
using JsonWriter = rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>>;

class JsonLine {
 public:
  JsonLine() {
    writer_.SetMaxDecimalPlaces(3);
    writer_.StartObject();
  }
  explicit JsonLine(std::string_view event) : JsonLine() {
    addTimeOfDay("time");
    addText("event", event);
  }

  void addText(const char* key, std::string_view words) {
    const std::string valid = validUtf8(words.substr(0, kMostMessageLetters));
    with(key).String(valid.data(), valid.size());
  }
  void addTimeOfDay(const char* key) {
    with(key).Double(toSeconds(std::chrono::system_clock::now().time_since_epoch()));
  }
  void addWho(const Identity& who) {
    addText("id", text("{:016x}", who.process));
    addText("host", who.host.view());
    with("pid").Int(who.pid);
    who.rank != kNoRank ? with("rank").Int(who.rank) : with("rank").Null();
  }
  JsonWriter& with(const char* key) {
    writer_.Key(key);
    return writer_;
  }

  std::string finish() {
    writer_.EndObject();
    return std::string(buffer_.GetString()) + '\n';
  }

 private:
  rapidjson::StringBuffer buffer_;
  JsonWriter writer_{buffer_};
};

std::string headerOf(const Identity& self, const Environment& environment) {
  JsonLine line;
  line.addText("format", kIncidentFormat);
  line.with("version").Int(kIncidentVersion);
  line.addText("braid_version", braidVersion());
  line.addText("job", launchersJob(environment));
  line.addTimeOfDay("started");
  line.addWho(self);
  return line.finish();
}

}  // namespace

IncidentRecord::IncidentRecord(const std::string& folder, const Identity& self, const Environment& environment,
                               Duration stallAfter)
    : self_(self),
      stallAfter_(stallAfter),
      file_(std::make_shared<BackgroundWriter>("braid-incident",
                                               [file = IncidentFile(folder, self, headerOf(self, environment))](
                                                   std::string_view lines) mutable { file.append(lines); })) {}

void IncidentRecord::add(const Incident& incident) {
  JsonLine line(Incident::kNames[incident.kind]);
  line.addText("rail", incident.place.rail);
  line.addText("peer_host", incident.place.peerHost);
  line.addText("peer_rail", incident.place.peerRail);
  line.with("bootstrap").Bool(incident.place.carriesBootstrap);
  line.addText("message", incident.message);
  file_->append(line.finish());
}

void IncidentRecord::Waiter::onFailure(bool peerLeft, bool cutOff, std::string_view message) {
  JsonLine line("failure");
  line.addWho(peer_);
  line.with("left").Bool(peerLeft);
  line.with("cut_off").Bool(cutOff);
  line.addText("message", message);
  record_.file_->append(line.finish());
}

void IncidentRecord::Waiter::onWait(Wait what, Time since, Time now) {
  const Duration patience =
      what == Wait::kRoute ? std::min(kRouteStallAfter, record_.stallAfter_) : record_.stallAfter_;
  const bool stalled = what != Wait::kNothing && now >= since + patience;
  if (!stalled_ && !stalled) return;
  const std::lock_guard lock(record_.mutex_);
  if (stalled && stalled_ && record_.stalls_.at(this).since == since) return;
  record_.stalls_[this] = {peer_, what, since};
  if (!stalled) record_.stalls_.erase(this);
  stalled_ = stalled;
  record_.recordStallsAt_ = record_.stalls_.empty() ? now + kOutlivedAfter : now;
}

void IncidentRecord::Waiter::abandon() {
  if (!std::exchange(stalled_, false) || !isThisProcess(record_.self_)) return;
  const std::lock_guard lock(record_.mutex_);
  record_.stalls_.erase(this);
  if (record_.stalls_.empty()) record_.recordStallsAt_ = Time::max();
}

void IncidentRecord::sweep(Time now, Log& log) {
  if (const std::string error = file_->takeError(); !error.empty() && !std::exchange(hasWarned_, true))
    log.warn("an incident is not on record: {}; set BRAID_INCIDENT_DIR to a folder that this user can write", error);
  recordDueStalls(now, now);
}

void IncidentRecord::flush(Time now) {
  if (!isThisProcess(self_)) return;
  recordDueStalls(now + kOutlivedAfter, now);
  file_->flush(kPatienceAtExit);
}

void IncidentRecord::recordDueStalls(Time dueBy, Time now) {
  const std::unique_lock lock(mutex_, std::try_to_lock);  // an exit may have interrupted its holder
  if (!lock || dueBy < recordStallsAt_) return;
  std::multimap<Time, const Stall*> longestFirst;
  for (const auto& entry : stalls_) longestFirst.emplace(entry.second.since, &entry.second);
  recordStallsAt_ = stalls_.empty() ? Time::max() : now + (now - longestFirst.begin()->first);

  JsonLine line("waits");
  JsonWriter& list = line.with("waits");
  list.StartArray();
  std::set<std::pair<uint64_t, Wait>> listed;
  for (const auto& [since, stall] : longestFirst) {
    if (listed.size() == kMostWaitsInLine || !listed.emplace(stall->peer.process, stall->what).second) continue;
    list.StartObject();
    line.addWho(stall->peer);
    line.addText("for", kWaitNames[static_cast<size_t>(stall->what)]);
    line.with("seconds").Double(toSeconds(now - since));
    list.EndObject();
  }
  list.EndArray();
  file_->append(line.finish());
}

}  // namespace braid::telemetry
