// What rank 0 asks of the ranks. Each request gets one answer, or a failure.
#pragma once

#include "common/codec.h"

namespace braid::tune {

struct TuneRequest {
  enum Kind : int {
    kStart,             // a WorkerConfig, in a new process; answered with NCCL's version
    kMakeId,            // answered with an ncclUniqueId
    kJoin,              // a JoinRequest; answered with the four numbers of a Layout
    kOffer,             // a TrialRequest; answered with the bits of NCCL's estimates
    kTime,              // a TrialRequest; answered with nanoseconds
    kLeave,             // the communicator
    kStop,              // the process
    kExit,              // answered by hanging up
    kLibrarySchedules,  // a bool, false to only load the library; answered with LibrarySchedules
  };

  int kind;
  std::string body;

  void fields(auto& visit) { visit(kind, body); }
};

struct WorkerConfig {
  std::vector<std::string> variables;  // NAME=VALUE
  std::string nccl;                    // the library
  int placeOnHost;
  uint64_t bufferBytes;

  void fields(auto& visit) { visit(variables, nccl, placeOnHost, bufferBytes); }
};

struct JoinRequest {
  std::string id;
  int rank;
  int ranks;

  void fields(auto& visit) { visit(id, rank, ranks); }
};

struct TrialRequest {
  int op;
  uint64_t bytes;
  int method;  // negative: NCCL's own
  int channels;
  int iterations;
  std::string schedule;

  void fields(auto& visit) { visit(op, bytes, method, channels, iterations, schedule); }
};

}  // namespace braid::tune
