#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

// NCCL's syntax for NCCL_IB_HCA and NCCL_SOCKET_IFNAME: [^][=]name[:port[:rail[:plane]]],...
// A name is a prefix unless the list starts with '='. '^' inverts the list.
class NameFilter {
 public:
  static constexpr int kAny = -1;

  struct Entry {
    std::string name;
    int port = kAny;
    int rail = kAny;
    int plane = kAny;
  };

  explicit NameFilter(std::string_view list);

  // The entry that lets this port in, or a blank one if it needs none.
  std::optional<Entry> admit(std::string_view name, int port = kAny) const;

  // "mlx5_1" also selects or excludes mlx5_10, which is rarely what was meant. One line for each entry that does so.
  std::vector<std::string> looseMatches(const std::set<std::string>& names) const;

 private:
  std::vector<Entry> entries_;
  bool inverted_ = false;
  bool exact_ = false;
};

}  // namespace braid
