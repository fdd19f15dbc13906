#include <functional>

#include "job_rank.h"
#include "unit/collectives/samples.h"

namespace braid::job {
namespace {

constexpr uint8_t kUntouched = 0xa5;

void append(Bytes& all, const Bytes& part) { all.insert(all.end(), part.begin(), part.end()); }

bool isOffloadForced() { return lowercase(variable("BRAID_ALLTOALL")) == "offload"; }

struct CheckCase {
  Bytes input;
  Bytes expected;
  size_t home = 0;  // where the input lies in place
};

template <typename Number>
CheckCase sumCase(int rank, int ranks, size_t count) {
  std::vector<Number> own(count);
  std::vector<Number> total(count);
  for (int source = 0; source < ranks; ++source) {
    const Bytes values = noise(source + count, count);
    for (size_t i = 0; i < count; ++i) total[i] += static_cast<Number>(values[i] - 100);
    for (size_t i = 0; source == rank && i < count; ++i) own[i] = static_cast<Number>(values[i] - 100);
  }
  const auto bytesOf = [](const std::vector<Number>& numbers) {
    const auto* const start = reinterpret_cast<const uint8_t*>(numbers.data());
    return Bytes(start, start + numbers.size() * sizeof(Number));
  };
  return {bytesOf(own), bytesOf(total)};
}

// The checks on one communicator.
class Checks {
 public:
  using Enqueue = std::function<void(const uint8_t* input, uint8_t* output)>;

  Checks(JobRank& self, ncclComm* nccl) : self_(self), nccl_(nccl) { call("ncclCommCount", nccl, &ranks_); }

  int count() const { return count_; }

  CheckCase exchangeCase(const std::function<size_t(int, int)>& bytesOf) {
    CheckCase made;
    ++round_;
    for (int peer = 0; peer < ranks_; ++peer) {
      append(made.input, noise(round_ << 20 | self_.rank << 10 | peer, bytesOf(self_.rank, peer)));
      append(made.expected, noise(round_ << 20 | peer << 10 | self_.rank, bytesOf(peer, self_.rank)));
    }
    return made;
  }

  CheckCase exchangeCase(size_t bytes) {
    return exchangeCase([=](int, int) { return bytes; });
  }

  // `skew` takes the buffers off their alignment.
  void expect(const std::string& what, const CheckCase& given, bool inPlace, size_t skew, const Enqueue& enqueue) {
    uint8_t* const output = self_.output + skew;
    uint8_t* const input = inPlace ? output + given.home : self_.input + skew;
    Bytes wanted = given.expected;
    wanted.resize(wanted.size() + JobRank::kGuardBytes, kUntouched);
    self_.put(output, Bytes(wanted.size(), kUntouched));
    self_.put(input, given.input);
    enqueue(input, output);
    const std::string place = text("{}, {} ranks, {} bytes, in place: {}", what, ranks_, given.input.size(), inPlace);
    require(self_.get(output, wanted.size()) == wanted, "wrong output: " + place);
    require(inPlace || self_.get(input, given.input.size()) == given.input, "the input changed: " + place);
    ++count_;
  }

  void builtins(braidComm_t comm, bool large) {
    for (const size_t bytes : {0, 1, 3, 16, 1000, 4097, 65'537, 1'048'579}) {
      if (bytes > 5000 && !large) break;
      const CheckCase given = exchangeCase(bytes);
      expect("NCCL", given, false, 0, [&](auto* in, auto* out) { ncclAllToAll(in, out, bytes); });
      expect("the selector", given, false, 0,
             [&](auto* in, auto* out) { succeed(braidAllToAll(in, out, bytes, kUint8, comm, self_.stream)); });
      for (const char* name : {"direct", "grouped:1", "grouped:3", "two-level", "offload"}) {
        if (name == std::string_view("offload") && !isOffloadForced()) continue;
        for (const bool inPlace : {false, true})
          expect(name, given, inPlace, bytes % 7, runner(comm, find(comm, name), bytes, kUint8));
      }
    }
  }

  void uneven(braidComm_t comm) {
    constexpr size_t kLargest = 7001;
    const auto skewed = [](int from, int to) {
      return from == 1 || to == 2 ? 0 : (from * 5 + to * 3 + 1) % 8 * 1000 + from % 2;
    };
    for (const auto& bytesOf : std::vector<std::function<size_t(int, int)>>{skewed, [](int, int) { return 0; }}) {
      std::vector<size_t> sent, received, sendAt{0}, receiveAt{0};
      for (int peer = 0; peer < ranks_; ++peer) {
        sendAt.push_back(sendAt.back() + sent.emplace_back(bytesOf(self_.rank, peer)));
        receiveAt.push_back(receiveAt.back() + received.emplace_back(bytesOf(peer, self_.rank)));
      }
      for (const size_t largest : {size_t{0}, kLargest}) {
        expect("uneven", exchangeCase(bytesOf), false, 0, [&](auto* in, auto* out) {
          succeed(braidAllToAllV(in, sent.data(), sendAt.data(), out, received.data(), receiveAt.data(), largest,
                                 kUint8, comm, self_.stream));
        });
      }
    }
  }

  // Another call runs between the launches, in the same scratch.
  void graph(const Enqueue& enqueue, size_t bytes, const std::function<void()>& between) {
    void* graph = nullptr;
    void* runnable = nullptr;
    call("cuStreamBeginCapture_v2", self_.stream, 0);
    enqueue(self_.input, self_.output);
    enqueue(self_.input, self_.output);
    call("cuStreamEndCapture", self_.stream, &graph);
    call("cuGraphInstantiateWithFlags", &runnable, graph, 0ULL);
    for (int launch = 0; launch < 2; ++launch) {
      expect("a graph", exchangeCase(bytes), false, 0,
             [&](auto*, auto*) { call("cuGraphLaunch", runnable, self_.stream); });
      between();
    }
    call("cuGraphExecDestroy", runnable);
    call("cuGraphDestroy", graph);
  }

  void graphs(braidComm_t comm) {
    const braidSchedule_t twoLevel = find(comm, "two-level");
    const auto larger = [&] {
      expect("between", exchangeCase(200'000), true, 0, runner(comm, twoLevel, 200'000, kUint8));
    };
    graph(runner(comm, twoLevel, 1001, kUint8), 1001, larger);
    if (!isOffloadForced()) return;
    for (const size_t bytes : {1001, 300'001}) {
      const Enqueue offloaded = runner(comm, find(comm, "offload"), bytes, kUint8);
      graph(offloaded, bytes, [&] { expect("between", exchangeCase(bytes), true, 0, offloaded); });
    }
  }

  void file(braidComm_t comm, std::string_view collective, const std::string& path) {
    braidSchedule_t schedule = nullptr;
    succeed(braidScheduleLoad(&schedule, path.c_str(), comm));
    for (const size_t count : {0, 1, 7, 48, 10'007}) {
      std::vector<std::pair<int, CheckCase>> cases;
      if (collective == "alltoall") cases = {{kUint8, exchangeCase(count)}};
      if (collective == "allgather") cases = {{kUint8, gatherCase(count)}};
      if (collective == "allreduce") cases = {{7, sumCase<float>(self_.rank, ranks_, count)}};
      if (collective == "allreduce" && count == 7) {
        cases.insert(cases.end(), {{0, sumCase<uint8_t>(self_.rank, ranks_, count)},
                                   {2, sumCase<int32_t>(self_.rank, ranks_, count)},
                                   {4, sumCase<int64_t>(self_.rank, ranks_, count)},
                                   {8, sumCase<double>(self_.rank, ranks_, count)}});
      }
      for (const auto& [type, given] : cases) {
        for (const bool inPlace : {false, true}) expect(path, given, inPlace, 0, runner(comm, schedule, count, type));
      }
    }
    if (collective == "allreduce" && ranks_ == 2 && !isFake()) roundsAsNccl(comm, schedule);
  }

  void ncclAllToAll(const uint8_t* input, uint8_t* output, size_t bytes) const {
    JobRank::settle(nccl_, call("ncclAlltoAll", input, output, bytes, kUint8, nccl_, self_.stream));
  }

 private:
  static braidSchedule_t find(braidComm_t comm, const char* name) {
    braidSchedule_t schedule = nullptr;
    succeed(braidScheduleFind(&schedule, name, comm));
    return schedule;
  }

  Enqueue runner(braidComm_t comm, braidSchedule_t schedule, size_t count, int type) const {
    return [=, this](auto* in, auto* out) {
      succeed(braidScheduleRun(schedule, in, out, count, type, comm, self_.stream));
    };
  }

  CheckCase gatherCase(size_t bytes) const {
    CheckCase made{noise(self_.rank, bytes), {}, self_.rank * bytes};
    for (int source = 0; source < ranks_; ++source) append(made.expected, noise(source, bytes));
    return made;
  }

  // Two terms have only one sum, so any bits will do: subnormals, infinities and NaNs among them.
  void roundsAsNccl(braidComm_t comm, braidSchedule_t schedule) {
    constexpr size_t kCount = 100'001;
    for (const int type : {6, 9}) {
      CheckCase given{noise(self_.rank + type, 2 * kCount)};
      self_.put(self_.input, given.input);
      call("ncclAllReduce", self_.input, self_.output, kCount, type, 0, nccl_, self_.stream);
      given.expected = self_.get(self_.output, given.input.size());
      expect(text("rounding of type {}", type), given, false, 0, runner(comm, schedule, kCount, type));
    }
  }

  JobRank& self_;
  ncclComm* nccl_;
  int ranks_ = 0;
  uint64_t round_ = 0;
  int count_ = 0;
};

void checkRefusals(const JobRank& self, braidComm_t comm) {
  braidSchedule_t schedule = nullptr;
  expectRefusal(braidAllToAll(self.input, self.output, 1, 99, comm, self.stream), "the type is 99");
  expectRefusal(braidAllToAll(nullptr, self.output, 1, kUint8, comm, self.stream), "input is null");
  expectRefusal(braidAllToAll(self.input, self.output, 1, kUint8, nullptr, self.stream), "comm is null");
  expectRefusal(braidScheduleFind(&schedule, "best", comm), "there is no schedule 'best'");
  expectRefusal(
      braidScheduleRun(reinterpret_cast<braidSchedule_t>(comm), self.input, self.output, 1, kUint8, comm, self.stream),
      "another communicator's");
  succeed(braidScheduleFind(&schedule, "two-level", comm));
  expectRefusal(braidScheduleRun(schedule, self.input, self.output, size_t{1} << 40, kUint8, comm, self.stream),
                "counts are in elements");
  call("ncclGroupStart");
  expectRefusal(braidScheduleLoad(&schedule, "any", comm), "make it outside ncclGroupStart");
  call("ncclGroupEnd");
}

int checkOn(JobRank& self, ncclComm* nccl, int ranks, const std::vector<std::string>& files) {
  braidComm_t comm = nullptr;
  succeed(braidCommCreate(&comm, nccl));
  Checks checks(self, nccl);
  checks.builtins(comm, !isFake());
  checks.uneven(comm);
  checks.graphs(comm);
  checkRefusals(self, comm);
  for (const std::string& xml : ranks <= 3 ? samples::all(ranks) : std::vector<std::string>()) {
    const std::string path = self.folder / text("schedule-{}.xml", self.rank);
    std::ofstream(path) << xml;
    checks.file(comm, split(xml, " \"").at(3), path);
  }
  for (const std::string& file : files) {
    const std::vector<std::string_view> parts = split(file, ":");
    if (parseInteger(parts.at(1)) == ranks) checks.file(comm, parts[0], std::string(parts.at(2)));
  }
  succeed(braidCommDestroy(comm));
  return checks.count();
}

// Both ways of an exchange, as the program makes them.
int exchangeThroughShim(JobRank& self, ncclComm* nccl) {
  Checks checks(self, nccl);
  const auto plain = [&](auto* in, auto* out) { checks.ncclAllToAll(in, out, 1001); };
  const auto grouped = [&](auto* in, auto* out) {
    for (const char* name : {"ncclGroupStart", "ncclGroupStart", "ncclGroupEnd"}) call(name);
    plain(in, out);
    JobRank::settle(nccl, call("ncclGroupEnd"));
  };
  checks.expect("in a group", checks.exchangeCase(1001), false, 0, grouped);
  checks.graph(plain, 1001, [] {});
  checks.expect("plain", checks.exchangeCase(1001), false, 0, plain);
  checks.expect("in a group", checks.exchangeCase(1001), false, 0, grouped);
  checks.graph(plain, 1001, [] {});
  return checks.count();
}

// Rank 0 has many small receives and a large one in a group, which NCCL takes in the order of rank 1's separate sends.
void receiveManyInOneGroup(JobRank& self, ncclComm* nccl) {
  constexpr size_t kSmall = 2000;
  constexpr size_t kCount = 300;
  constexpr size_t kAll = kCount * kSmall + (1 << 20);
  self.put(self.input, noise(1, kAll));
  call("ncclAlltoAll", self.input, self.output, size_t{1}, kUint8, nccl, self.stream);  // which connects
  if (self.rank == 0) call("ncclGroupStart");
  for (size_t i = 0; i <= kCount && self.rank < 2; ++i) {
    uint8_t* const place = (self.rank == 0 ? self.output : self.input) + i * kSmall;
    call(self.rank == 0 ? "ncclRecv" : "ncclSend", place, i < kCount ? kSmall : kAll - i * kSmall, kUint8,
         1 - self.rank, nccl, self.stream);
  }
  if (self.rank == 0) call("ncclGroupEnd");
  require(self.get(self.output, kAll) == noise(1, kAll) || self.rank != 0, "a group of many receives is wrong");
}

// Each rank sends on one communicator before it receives on the other.
void crossTwoCommunicators(JobRank& self, std::array<ncclComm*, 2> comms) {
  constexpr size_t kBytes = 4 << 20;
  self.put(self.input, noise(self.rank, kBytes));
  for (ncclComm* nccl : comms) call("ncclAlltoAll", self.input, self.output, size_t{1}, kUint8, nccl, self.stream);
  if (self.rank > 1) return;
  call("ncclGroupStart");
  call("ncclSend", self.input, kBytes, kUint8, 1 - self.rank, comms[self.rank], self.stream);
  call("ncclRecv", self.output, kBytes, kUint8, 1 - self.rank, comms[1 - self.rank], self.stream);
  call("ncclGroupEnd");
  require(self.get(self.output, kBytes) == noise(1 - self.rank, kBytes), "a group of two communicators is wrong");
}

void requireNoLeak() {
  int allocations = 2;  // the rank's own buffers
  if (isFake()) call("fakeAllocations", &allocations);
  require(allocations == 2, "GPU memory has leaked");
}

}  // namespace

std::string checkLibrary(JobRank& self, const std::vector<std::string>& files) {
  ncclComm* const world = self.join();
  std::string counts;
  for (const int ranks : {2, 3, 4, 6, 8}) {
    if (ranks > self.ranks) break;
    ncclComm* const nccl = ranks == self.ranks ? world : self.split(world, ranks);
    if (nccl == nullptr) continue;
    appendItem(counts, text("\"{}\": {}", ranks, checkOn(self, nccl, ranks, files)));
    if (nccl != world) call("ncclCommDestroy", nccl);
  }
  call("ncclCommDestroy", world);

  ncclComm* const nonBlocking = self.join(false);
  braidComm_t comm = nullptr;
  succeed(braidCommCreate(&comm, nonBlocking));
  Checks checks(self, nonBlocking);
  checks.builtins(comm, false);
  succeed(braidCommDestroy(comm));
  call("ncclCommDestroy", nonBlocking);
  requireNoLeak();
  return text("{{{}, \"non-blocking\": {}}}", counts, checks.count());
}

std::string checkShim(JobRank& self) {
  ncclComm* const world = self.join();
  int operations = 0;
  int allocations = 2;
  if (isFake()) {
    call("fakeOperations", &operations);
    call("fakeAllocations", &allocations);
    call("linkedFindsItsOwnScope");
    require(attempt("ncclSend", self.input, size_t{1}, kUint8, self.ranks, world, self.stream) != 0,
            "a bad peer passed");
  }
  receiveManyInOneGroup(self, world);
  ncclComm* const twin = self.split(world, self.ranks);
  crossTwoCommunicators(self, {world, twin});
  call("ncclCommFinalize", twin);
  call("ncclCommDestroy", twin);
  ncclComm* const child = self.split(world, self.ranks - 1);
  int count = 0;
  for (ncclComm* const nccl : {child, world}) {
    if (nccl == nullptr) continue;
    count += exchangeThroughShim(self, nccl);
    call("ncclCommDestroy", nccl);
  }
  ncclComm* const nonBlocking = self.join(false);
  count += exchangeThroughShim(self, nonBlocking);
  call("ncclCommDestroy", nonBlocking);
  requireNoLeak();
  return text(R"({{"checks": {}, "added_operations": {}, "added_allocations": {}}})", count, operations,
              allocations - 2);
}

std::string checkScratch(JobRank& self) {
  ncclComm* const nccl = self.join();
  const auto bytesTaken = [&] {
    size_t before = 0;
    size_t after = 0;
    call("fakeBytesAllocated", &before);
    braidComm_t comm = nullptr;
    succeed(braidCommCreate(&comm, nccl));
    Checks checks(self, nccl);
    for (const size_t bytes : {100, 200'000, 212'001}) {
      checks.expect("growing", checks.exchangeCase(bytes), false, 0,
                    [&](auto* in, auto* out) { succeed(braidAllToAll(in, out, bytes, kUint8, comm, self.stream)); });
    }
    succeed(braidCommDestroy(comm));
    call("fakeBytesAllocated", &after);
    return after - before;
  };
  const size_t bytes = bytesTaken();
  if (self.rank == 1) call("fakeLimitAllocations", size_t{0});
  bytesTaken();
  call("ncclCommDestroy", nccl);
  requireNoLeak();
  return text(R"({{"bytes": {}}})", bytes);
}

std::string checkOneThread(JobRank& self) {
  constexpr int kGpus = 3;
  constexpr size_t kRoom = 1 << 20;
  std::array<ncclComm*, kGpus> comms{};
  std::array<CUstream_st*, kGpus> streams{};
  call("ncclCommInitAll", comms.data(), kGpus, nullptr);
  for (int gpu = 0; gpu < kGpus; ++gpu) {
    void* context = nullptr;
    call("cuDevicePrimaryCtxRetain", &context, gpu);
    call("cuCtxPushCurrent_v2", context);
    call("cuStreamCreate", &streams[gpu], 1U);
    call("cuCtxPopCurrent_v2", &context);
  }
  for (const size_t bytes : {100, 100'000}) {
    for (int gpu = 0; gpu < kGpus; ++gpu) self.put(self.input + gpu * kRoom, Bytes(kGpus * bytes, gpu + 1));
    call("ncclGroupStart");
    for (int gpu = 0; gpu < kGpus; ++gpu) {
      call("ncclAlltoAll", self.input + gpu * kRoom, self.output + gpu * kRoom, bytes, kUint8, comms[gpu],
           streams[gpu]);
    }
    call("ncclGroupEnd");
    for (CUstream_st* stream : streams) call("cuStreamSynchronize", stream);
    for (int pair = 0; pair < kGpus * kGpus; ++pair) {
      const uint8_t* const block = self.output + pair / kGpus * kRoom + pair % kGpus * bytes;
      require(self.get(block, bytes) == Bytes(bytes, pair % kGpus + 1), "a block is wrong");
    }
  }
  call("ncclAlltoAll", self.input, self.output, size_t{100}, kUint8, comms.back(), streams.back());  // it cannot end
  for (ncclComm* comm : comms) call("ncclCommAbort", comm);
  for (CUstream_st* stream : streams) call("cuStreamDestroy_v2", stream);
  return "{}";
}

std::string meetOnly(JobRank& self, const std::vector<std::string>& files) {
  ncclComm* const nccl = self.join();
  braidComm_t comm = nullptr;
  braidSchedule_t schedule = nullptr;
  braidResult_t result = braidCommCreate(&comm, nccl);
  if (result == braidSuccess && !files.empty())
    result = braidScheduleLoad(&schedule, files.at(self.rank).c_str(), comm);
  const std::string outcome = result == braidSuccess ? "met" : braidGetLastError();
  if (comm != nullptr) {
    Checks checks(self, nccl);
    checks.expect("after meeting", checks.exchangeCase(128), false, 0,
                  [&](auto* in, auto* out) { succeed(braidAllToAll(in, out, 128, kUint8, comm, self.stream)); });
  }
  succeed(braidCommDestroy(comm));
  call("ncclCommDestroy", nccl);
  requireNoLeak();
  return text("rank {}: {}", self.rank, outcome);
}

}  // namespace braid::job
