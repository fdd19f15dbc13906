// NCCL's side of the tuner and env interfaces, and the files that steer them.
#pragma once

#include <nccl/env.h>
#include <nccl/tuner.h>

#include <optional>

#include "harness/comms.h"

namespace braid::contract {

inline constexpr std::array kTunerVersions{2, 3, 4, 5, 6};

enum Algorithm : int { kTree, kRing, kCollNetDirect, kCollNetChain, kNvls, kNvlsTree, kPat };
enum Protocol : int { kLl, kLl128, kSimple };

// Loads the library under the name that NCCL_<kind>_PLUGIN=braid makes NCCL look for.
const void* tunerTable(int version);
const void* envTable(int version);

// A cost table in which NCCL can run ring and tree alone, and likes ring/simple best.
struct Costs {
  explicit Costs(int algorithmCount = 7, int protocolCount = 3);

  float& at(int algorithm, int protocol) { return us.at(algorithm * protocols + protocol); }

  int algorithms;
  int protocols;
  std::vector<float> us;
};

struct Question {
  size_t bytes = kKiB;
  ncclFunc_t function = ncclFuncAllReduce;
  int pipelined = 1;
  bool registered = false;
  bool nvls = false;  // this and the next are v2's
  bool collNet = false;
};

struct Placement {
  size_t ranks;
  size_t nodes;
  std::optional<ncclNvlDomainInfo_v5_t> domains;
};

Placement evenly(int ranksInPartition, int partitions);

// A communicator's use of the tuner, from init to finalize.
class Tuned {
 public:
  Tuned(int version, Placement placement);
  Tuned(const Tuned&) = delete;
  ~Tuned();

  // What NCCL would run: "tree/ll", "tree/ll on 2" with a count of channels, or "untouched" if nothing was written.
  std::string ask(const Question& question, Costs& costs) const;
  std::string ask(const Question& question = {}) const;

 private:
  template <class Table>
  const Table& as() const {
    return *static_cast<const Table*>(table_);
  }

  int version_;
  const void* table_;
  void* context_ = nullptr;
};

class Files {
 public:
  // Returns the path.
  std::string write(const std::string& content);

 private:
  TemporaryDirectory directory_;
  int count_ = 0;
};

std::string standardErrorOf(const Script& script);

}  // namespace braid::contract
