// Records of incidents. An input is several files, with a form feed between them.
#include "cli/report/verdict.h"
#include "cli/shared/text.h"
#include "common/error.h"
#include "target.h"

namespace braid::fuzz {
namespace {

std::string runIncidents(std::string_view input) {
  std::vector<report::Record> records;
  size_t damaged = 0;
  try {
    for (const std::string_view file : split(input, "\f")) records.push_back(report::parseRecord(file, damaged));
  } catch (const Error& error) {
    return printable(error.what());
  }
  std::string said = text("{} damaged", damaged);
  for (const report::Job& job : report::sortIntoJobs(std::move(records))) {
    require(!job.empty(), "a job has a process");
    said += joined(report::judge(job), " ");
  }
  return printable(said);
}

std::vector<Seed> incidentSeeds() {
  const auto who = [](int rank) { return text(R"("id":"{0}","host":"h{0}","pid":{0},"rank":{0})", rank); };
  const auto header = [&](int rank) {
    return text(R"({{"format":"braid-incidents","version":1,"job":"","started":1,{}}})"
                "\n",
                who(rank));
  };
  const auto waits = [&](int rank, const char* what) {
    return text(R"({{"time":90,"event":"waits","waits":[{{{},"for":"{}","seconds":10}}]}})", who(rank), what);
  };
  const std::string down =
      R"({"time":5,"event":"route_down","rail":"a","peer_host":"h1","peer_rail":"a","bootstrap":false,"message":""})";
  return {{header(0) + waits(1, "data") + "\f" + header(1) + waits(2, "buffer"), "rank 2 on h2 (pid 2) was STUCK"},
          {header(0) + down + "\n" + waits(1, "route"), "CUT OFF"},
          {header(0) + text(R"({{"time":9,"event":"failure",{},"left":true,"cut_off":false,"message":""}})", who(1)),
           "LEFT"},
          {header(0) + down.substr(0, 20), "1 damaged"},
          {"{}", "no record of incidents"}};
}

}  // namespace

const Target kIncidents{"incidents", runIncidents, incidentSeeds};

}  // namespace braid::fuzz
