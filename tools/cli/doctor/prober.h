// One end of one link: Braid's engine, confined to a rail. It lives in a subprocess, and is never closed.
#pragma once

#include <functional>
#include <string>

#include "cli/doctor/doctor.h"
#include "cli/doctor/facts.h"

namespace braid::doctor {

// The steps, in their order. A failed one ends the probe.
struct ProbeStep {
  enum Kind {
    kListen,   // on `routes`; answers with a handle
    kConnect,  // both ways, to the peer's `handle`
    kSend,     // for `durationMs`
    kReceive,  // answers with the bits per second
  };
  int kind = kListen;
  int probe = 0;  // among those of the job
  bool rdma = false;
  std::string routes;  // as in BRAID_ROUTES
  std::string handle;
  int64_t durationMs = 0;

  void fields(auto& visit) { visit(kind, probe, rdma, routes, handle, durationMs); }
};

// What serves a subprocess's encoded steps. None but the first takes longer than its duration and twice the patience.
std::function<std::string(const std::string&)> makeProber(const std::vector<EnvVariable>& settings,
                                                          const DoctorOptions& options);

}  // namespace braid::doctor
