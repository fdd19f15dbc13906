// The small texts that start a job. Each input is read as an nccl.conf, and as a list of hosts.
#include "cli/bench/hosts.h"
#include "cli/shared/nccl_conf.h"
#include "cli/shared/text.h"
#include "common/error.h"
#include "target.h"

namespace braid::fuzz {
namespace {

std::string readAsConf(std::string_view input) {
  const std::vector<ConfLine> lines = parseNcclConf(input);
  for (const ConfLine& line : lines) {
    require(line.name.find_first_of({"=\n\0", 3}) == std::string::npos, "a name is fit for the environment");
    require(input.find(line.name + '=' + line.value) != std::string_view::npos, "a variable is as it was written");
  }
  return text("{} variables, {} with strays", lines.size(), std::ranges::count_if(lines, &ConfLine::hasStrays));
}

std::string readAsHosts(std::string_view input) {
  std::vector<bench::HostEntry> hosts;
  try {
    hosts = bench::parseHosts(input, 1);
  } catch (const Error& error) {
    return printable(error.what());  // as the command prints it
  }
  for (const bench::HostEntry& host : hosts)
    require(shellQuoted(host.name) == host.name && host.name[0] != '-', "a host means nothing to a shell or to ssh");
  return text("{} ranks", bench::countRanks(hosts));
}

std::string runLaunch(std::string_view input) { return readAsConf(input) + "; " + readAsHosts(input); }

std::vector<Seed> launchSeeds() {
  return {{"# a note\nNCCL_NET=Braid\r\nexport NCCL_DEBUG = \"INFO\"\n\nno value", "2 variables, 1 with strays"},
          {"\xef\xbb\xbfNCCL_NET=IB", "1 variables, 1 with strays"},
          {"a:4,me@b\r\nn[08-10,12]-ib,[fd00::1]:2", "11 ranks"},
          {"a,-oProxyCommand=x", "is not a host"}};
}

}  // namespace

const Target kLaunch{"launch", runLaunch, launchSeeds};

}  // namespace braid::fuzz
