// What counts as a stall, and what a full disk does to the record.
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "common/error.h"
#include "net/telemetry/incident_file.h"
#include "net/telemetry/incident_layout.h"
#include "net/telemetry/recorder.h"
#include "net/telemetry/self.h"

namespace braid::telemetry {
namespace {

using namespace std::chrono_literals;

class Incidents : public testing::Test {
 protected:
  Incidents() { EXPECT_NE(::mkdtemp(folder_.data()), nullptr); }
  ~Incidents() override { std::filesystem::remove_all(folder_); }

  std::vector<std::string> linesOnDisk() const {
    std::vector<std::string> lines;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      std::ifstream file(entry.path());
      for (std::string line; std::getline(file, line);) lines.push_back(line);
    }
    return lines;
  }

  std::string folder_ = testing::TempDir() + "braid-incidents-XXXXXX";
  const Environment environment_{{}};
  const Identity self_ = identifySelf(environment_);
};

class Stalls : public Incidents {
 protected:
  Stalls() {
    publisher_.open({.counters = false, .incidentFolder = folder_, .stallMs = 1000}, environment_, self_, {}, {}, now_,
                    log_);
    recorder_.emplace(publisher_, clock_, Recorder::Subject{});
  }

  void waitFor(Duration time, Wait what = Wait::kBuffer, bool idle = false) {
    for (const Time end = now_ + time; now_ < end;) recorder_->publish(now_ += kPublishPeriod, what, {}, idle, false);
  }

  std::string lastLine() {
    publisher_.incidents()->flush(now_);
    const std::vector<std::string> lines = linesOnDisk();
    return lines.empty() ? "" : lines.back();
  }

  const SteadyClock clock_;
  Time now_{1h};
  Log log_{[](Severity /*severity*/, const std::string& /*line*/) {}};
  Publisher publisher_;
  std::optional<Recorder> recorder_;
};

TEST_F(Stalls, LeaveOutTheTimeInWhichThisProcessWasStopped) {
  waitFor(300ms);
  now_ += 1min;
  waitFor(300ms);
  EXPECT_FALSE(recorder_->waiter()->isStalled());
  waitFor(600ms);
  EXPECT_TRUE(recorder_->waiter()->isStalled());
}

TEST_F(Stalls, EndWhenTheSendIsTakenThoughItsCallerHasNotYetTestedIt) {
  waitFor(2s);
  waitFor(kPublishPeriod, Wait::kNothing, /*idle=*/true);
  EXPECT_THAT(lastLine(), testing::HasSubstr(R"("waits":[])"));
}

TEST_F(Stalls, StayOnRecordIfTheCallerGivesUp) {
  waitFor(2s);
  const std::string stalled = lastLine();
  waitFor(1min, Wait::kNothing);
  EXPECT_THAT(stalled, testing::HasSubstr(R"("for":"buffer")"));
  EXPECT_EQ(lastLine(), stalled);
}

// While it lasts, no file grows beyond so many bytes.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit lowered{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &lowered);
  }
  ~FullDisk() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  const sighandler_t handler_ = std::signal(SIGXFSZ, SIG_IGN);
};

bool isLostOnAFullDisk(IncidentFile& file, rlim_t room, std::string_view lines) {
  const FullDisk full(room);
  try {
    file.append(lines);
  } catch (const Error&) {
    return true;
  }
  return false;
}

TEST_F(Incidents, ALineThatAFullDiskHasTornDoesNotSpoilTheNext) {
  IncidentFile file(folder_, self_, "header\n");
  EXPECT_TRUE(isLostOnAFullDisk(file, 9, "torn\n"));
  file.append("whole\n");
  EXPECT_THAT(linesOnDisk(), testing::ElementsAre("header", "to", "whole"));
}

TEST_F(Incidents, AFullDiskCostsNoEarlierFile) {
  IncidentFile file(folder_, self_, "header\n");
  const std::string filling(kIncidentFileBytes, 'x');
  for (int files = 0; files < 2; ++files) file.append(filling + '\n');
  for (int tries = 0; tries < 2; ++tries) EXPECT_TRUE(isLostOnAFullDisk(file, 0, "lost\n"));
  EXPECT_EQ(std::ranges::count(linesOnDisk(), filling), 2);
}

}  // namespace
}  // namespace braid::telemetry
