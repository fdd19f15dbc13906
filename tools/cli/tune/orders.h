// What rank 0 asks of the ranks. Each order gets one answer, or a failure.
#pragma once

#include "common/codec.h"

namespace braid::tune {

struct Order {
  enum Kind : int {
    kStart,       // a Start, in a new process; answered with NCCL's version
    kMakeId,      // answered with an ncclUniqueId
    kJoin,        // a Seat; answered with the four numbers of a Layout
    kOffer,       // a Run; answered with the bits of NCCL's estimates
    kTime,        // a Run; answered with nanoseconds
    kLeave,       // the communicator
    kStop,        // the process
    kExit,        // answered by hanging up
    kContenders,  // a bool, false to only load the library; answered with Contenders
  };

  int kind;
  std::string body;

  void fields(auto& visit) { visit(kind, body); }
};

struct Start {
  std::vector<std::string> variables;  // NAME=VALUE
  std::string nccl;                    // the library
  int placeOnHost;
  uint64_t bufferBytes;

  void fields(auto& visit) { visit(variables, nccl, placeOnHost, bufferBytes); }
};

struct Seat {
  std::string id;
  int rank;
  int ranks;

  void fields(auto& visit) { visit(id, rank, ranks); }
};

struct Run {
  int op;
  uint64_t bytes;
  int method;  // negative: NCCL's own
  int channels;
  int iterations;
  std::string schedule;

  void fields(auto& visit) { visit(op, bytes, method, channels, iterations, schedule); }
};

}  // namespace braid::tune
