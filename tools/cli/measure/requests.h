// What rank 0 asks of the ranks. Each request gets one answer, or a failure.
#pragma once

#include "common/codec.h"

namespace braid::measure {

struct WorkerRequest {
  enum Kind : int {
    kStart,             // a WorkerConfig, in a new process; answered with an NcclRelease
    kMakeId,            // answered with an ncclUniqueId
    kJoin,              // a JoinRequest; answered with the four numbers of a Layout
    kOffer,             // a TrialRequest; answered with the bits of NCCL's estimates
    kTime,              // a TrialRequest; answered with nanoseconds
    kLeave,             // the communicator
    kStop,              // the process
    kExit,              // answered by hanging up
    kLibrarySchedules,  // a bool, false to only load the library; answered with LibrarySchedules
    kVerify,            // a TrialRequest; it fails if a value is wrong
    kRegister,          // the buffers, with the communicator
    kNetworkUse,        // answered with a NetworkUse
  };

  int kind;
  std::string body;

  void fields(auto& visit) { visit(kind, body); }
};

struct WorkerConfig {
  enum Network : int { kAsSet, kStock, kBraid };

  int network = kAsSet;
  bool forcing = true;                 // the command is NCCL's tuner, in place of the job's
  std::vector<std::string> variables;  // NAME=VALUE
  std::string nccl;                    // the library
  int placeOnHost = 0;
  uint64_t bufferBytes = 0;

  void fields(auto& visit) { visit(network, forcing, variables, nccl, placeOnHost, bufferBytes); }
};

struct NcclRelease {
  int version;
  std::string file;

  void fields(auto& visit) { visit(version, file); }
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

}  // namespace braid::measure
