// Reads --hosts. Pure.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::bench {

struct HostEntry {
  std::string name;  // nothing in it means anything to a shell, and it does not begin like an option
  int index = 0;
  int firstRank = 0;
  int ranks = 0;

  // Without the "user@".
  std::string address() const { return name.substr(name.find('@') + 1); }
  void fields(auto& visit) { visit(name, index, firstRank, ranks); }
};

// Reads "a,me@b:4,gpu[01-03,07],[fd00::1]:2". A host with no count gets `ranksEach`; one that is named again adds up.
std::vector<HostEntry> parseHosts(std::string_view list, int ranksEach);

inline int countRanks(const std::vector<HostEntry>& hosts) { return hosts.back().firstRank + hosts.back().ranks; }

}  // namespace braid::bench
