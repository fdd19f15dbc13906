#pragma once

namespace braid::watch {

class Counters;
class TraceFile;

// Where a process's records go. Either may be null.
struct Outputs {
  Counters* counters = nullptr;
  TraceFile* trace = nullptr;
};

}  // namespace braid::watch
