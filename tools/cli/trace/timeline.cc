#include "cli/trace/timeline.h"

#include <cmath>
#include <tuple>

#include "common/text.h"

namespace braid::trace {
namespace {

telemetry::Stamp firstStampOf(const telemetry::MessageRecord& record) {
  const auto stamps = stampsOf(record);
  return *std::ranges::find_if(stamps, [](telemetry::Stamp stamp) { return stamp != 0; });
}

}  // namespace

MergedTimeline::MergedTimeline(std::vector<LoadedTrace> files) : files_(std::move(files)) {
  std::ranges::stable_sort(files_, {}, [](const LoadedTrace& file) {
    return std::tuple(file.header.self.rank, file.header.self.host.view(), file.header.self.pid);
  });
  for (size_t i = 0; i < files_.size(); ++i) {
    fileOfProcess_[files_[i].header.self.process] = i;
    for (const telemetry::MessageRecord& record : files_[i].messages) messages_.push_back({i, &record});
  }
  findClocks();
  match();
  align();
}

void MergedTimeline::findClocks() {
  const int64_t sharedWall = files_.front().header.started.wall;
  std::map<std::string_view, size_t> known;
  for (const LoadedTrace& file : files_) {
    const telemetry::TraceHeader& header = file.header;
    const std::string_view host = header.self.host.view();
    const auto [entry, isNew] =
        known.try_emplace(header.bootId.view().empty() ? host : header.bootId.view(), known.size());
    if (isNew) clocks_.push_back({std::string(host), header.started.wall - sharedWall - header.started.steady});
    clockOfFile_.push_back(entry->second);
  }
}

void MergedTimeline::match() {
  const auto keyOf = [](const TracedMessage& message) {
    return std::tuple(message.record->connection, message.record->tag, message.record->ordinal);
  };
  std::ranges::sort(messages_, {}, [&](const TracedMessage& m) { return std::pair(keyOf(m), m.record->direction); });
  for (size_t i = 1; i < messages_.size(); ++i) {
    TracedMessage& send = messages_[i - 1];
    TracedMessage& receive = messages_[i];
    if (keyOf(send) != keyOf(receive) || send.record->ordinal == telemetry::MessageRecord::kNoOrdinal) continue;
    if (!isSend(*send.record) || isSend(*receive.record)) continue;
    send.partner = &receive;
    receive.partner = &send;
  }
}

void MergedTimeline::align() {
  std::vector<Crossing> crossings;
  for (const TracedMessage& send : messages_) {
    if (!isSend(*send.record) || !send.partner) continue;
    const TracedMessage& receive = *send.partner;
    if (clockOfFile_[send.file] == clockOfFile_[receive.file]) continue;
    if (send.record->firstSlice == 0 || receive.record->firstSlice == 0) continue;
    crossings.push_back({clockOfFile_[send.file], clockOfFile_[receive.file],
                         readingOf(send.file, send.record->firstSlice),
                         readingOf(receive.file, receive.record->firstSlice)});
  }
  const std::vector<Correction> corrections = alignClocks(clocks_.size(), std::move(crossings));
  for (size_t i = 0; i < clocks_.size(); ++i) clocks_[i].correction = corrections[i];

  origin_ = HUGE_VAL;
  for (const auto& [file, record, partner] : messages_) {
    origin_ = std::min(origin_, clocks_[clockOfFile_[file]].correction.apply(readingOf(file, firstStampOf(*record))));
  }
}

double MergedTimeline::readingOf(size_t file, telemetry::Stamp stamp) const {
  return static_cast<double>(stamp + clocks_[clockOfFile_[file]].shift);
}

int64_t MergedTimeline::timeOf(size_t file, telemetry::Stamp stamp) const {
  const double time = clocks_[clockOfFile_[file]].correction.apply(readingOf(file, stamp)) - origin_;
  return std::llround(std::clamp(time, 0.0, static_cast<double>(kLatestStamp)));
}

int64_t MergedTimeline::startOf(const TracedMessage& message) const {
  return timeOf(message.file, firstStampOf(*message.record));
}

int64_t MergedTimeline::endOf(const TracedMessage& message) const {
  const telemetry::Stamp last = stampsOf(*message.record)[lastStampOf(*message.record)];
  return timeOf(message.file,
                isUnfinished(*message.record) ? std::max(last, files_[message.file].header.flushed.steady) : last);
}

std::string MergedTimeline::peerOf(const telemetry::MessageRecord& record) const {
  if (const auto known = fileOfProcess_.find(record.peerProcess); known != fileOfProcess_.end()) {
    return nameOf(files_[known->second]);
  }
  return record.peerRank >= 0 ? text("rank {}", record.peerRank) : text("pid {}", record.peerPid);
}

}  // namespace braid::trace
