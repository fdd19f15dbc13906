// Chooses a launcher for --hosts, and writes the command lines that start a keeper on each host. Pure.
#pragma once

#include <functional>

#include "cli/bench/orders.h"

namespace braid::bench {

class Starter {
 public:
  using IsInstalled = std::function<bool(const std::string& program)>;

  // `launcher` is a program and its options, or empty to choose one. `braid` is the command's path on the hosts.
  Starter(std::string_view launcher, std::string braid, const Environment::Variables& environment,
          const IsInstalled& isInstalled);

  const std::string& program() const { return words_.front(); }
  // "mpirun", "srun", or "ssh" for any remote shell.
  const char* name() const;
  // Whether one command takes many hosts.
  bool collective() const { return kind_ == kMpirun || kind_ == kSrun; }

  // For the hosts in `orders`, which are one unless the launcher is collective.
  std::vector<std::string> command(const Orders& orders) const;

 private:
  enum Kind { kSsh, kOtherShell, kMpirun, kSrun };

  std::vector<std::string> words_;
  std::string braid_;
  Kind kind_;
};

}  // namespace braid::bench
