// Real senders and receivers on a made-up network, in virtual time. No payload is copied.
//
// Each rail of each host has a first-in, first-out queue in each direction, which acknowledgements and CTS messages
// share with the data. That is how a shaped interface or a switch port behaves, and it couples the two directions.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "lone_process.h"

namespace braid::test {

struct ModelSpec {
  int hosts = 2;
  std::vector<double> megabits;  // for each rail
  int channels = 4;
  uint32_t window = 8;
  uint32_t batch = 8;
  uint32_t chunk = 128 << 10;
  std::optional<size_t> soleRail;  // the rail that is to work alone, once tryAlone() is called
  Duration delay = std::chrono::microseconds(10);
};

class ModelNetwork final : public Clock {
 public:
  explicit ModelNetwork(ModelSpec spec);
  ~ModelNetwork();

  Time now() const override { return now_; }
  void setRate(size_t rail, double megabits) { spec_.megabits[rail] = megabits; }
  void tryAlone();

  // Runs all-to-all as NCCL's proxy does, and returns the share of the rails' sum that it reached.
  double allToAll(size_t bytesPerPeer, int iterations);

  uint64_t messages = 0;
  uint64_t postLists = 0;
  uint64_t ctsWrites = 0;

 private:
  struct Link;
  struct Flow;
  class ModelTransport;

  // Calls `arrived` when the bytes have crossed the rail.
  void transmit(int from, int to, size_t rail, size_t bytes, const std::function<void()>& arrived);
  void connect(int from, int to, int channel);
  SharedRoute* routeOf(int from, int to, size_t rail);
  bool drive(Flow& flow);

  ModelSpec spec_;
  Time now_{std::chrono::seconds(1)};
  std::multimap<Time, std::function<void()>> events_;
  std::map<std::tuple<int, size_t, bool>, Time> busyUntil_;
  LoneProcess process_{*this, /*failover=*/false};
  std::map<std::pair<int, size_t>, RailLoad> loads_;  // by host and rail
  std::map<std::tuple<int, int, size_t>, SharedRoute*> routes_;
  std::vector<std::unique_ptr<Flow>> flows_;
};

}  // namespace braid::test
