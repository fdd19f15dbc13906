// Drives the simulator through the verbs API only, as any application would.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <simverbs.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace braid::sim {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

// Gives each test a fabric of its own, and an environment that ends with it.
class SimTest : public testing::Test {
 protected:
  SimTest();
  ~SimTest() override;
  void set(const std::string& name, const std::string& value);

  std::string directory;

 private:
  std::vector<std::string> names_;
};

// An open device with a protection domain.
struct Port {
  explicit Port(int index = 0);

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
};

struct RemoteBuffer {
  uint64_t address = 0;
  uint32_t rkey = 0;
};

struct Buffer {
  Buffer(const Port& port, size_t size, unsigned access = kAllRights);

  // Fills the buffer with bytes that are never zero.
  Buffer& fill(unsigned seed);
  bool holds(unsigned seed) const;
  // How many bytes are not zero. Safe while the NIC writes.
  size_t written() const;
  ibv_sge sge(size_t offset, uint32_t length) const;
  ibv_sge sge() const { return sge(0, bytes.size()); }
  RemoteBuffer remote(size_t offset = 0) const { return {sge().addr + offset, mr->rkey}; }

  std::vector<uint8_t> bytes;
  Owned<ibv_mr> mr;
};

struct Options {
  uint32_t depth = 64;
  int cqEntries = 256;
  unsigned access = kAllRights;
  ibv_mtu mtu = IBV_MTU_4096;
  int gidIndex = -1;            // none: InfiniBand
  uint32_t sendPsn = 0xfffff0;  // soon wraps
  uint32_t receivePsn = 0xfffff0;
  uint8_t timeout = 10;  // 4.2 ms
  uint8_t retries = 3;
  uint8_t rnrRetries = 7;
  uint32_t flowLabel = 0;
  ibv_srq* srq = nullptr;
  uint8_t readsOut = 1;
  uint8_t readsIn = 1;
};

struct EndAddress {
  uint16_t lid;
  ibv_gid gid;
  uint32_t qp;
};

struct Work {
  ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE;
  std::vector<ibv_sge> list;
  RemoteBuffer remote;
  unsigned flags = IBV_SEND_SIGNALED;
  uint64_t id = 0;
  uint32_t immediate = 0;
};

// A queue pair in INIT, with a completion queue of its own.
struct End {
  explicit End(const Port& port, const Options& wanted = {});

  EndAddress address() const;
  ibv_qp_attr rtrAttributes(const EndAddress& peer) const;
  void connect(const EndAddress& peer);
  int moveTo(ibv_qp_state state);
  ibv_qp_state state() const;

  // Posts one chain.
  int post(std::vector<Work> chain);
  int post(const Work& work) { return post(std::vector{work}); }
  int receive(uint64_t id = 0, std::vector<ibv_sge> list = {});
  std::optional<ibv_wc> poll(Clock::duration patience);
  // Throws if nothing comes.
  ibv_wc next();
  ibv_wc_status run(const Work& work);

  Options options;
  Owned<ibv_cq> cq;
  Owned<ibv_qp> qp;
};

constexpr int kRtrMask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kRtsMask =
    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

struct Pair {
  Pair(const Port& from, const Port& to, const Options& ours = {}, const Options& theirs = {});

  End a;
  End b;
};

// One end of a socket between a test and its child. Blocks, and throws if the other end has gone.
class Channel {
 public:
  explicit Channel(int fd) : fd_(fd) {}
  Channel(const Channel&) = delete;
  ~Channel();

  template <typename T>
  void put(const T& value) const {
    send(&value, sizeof value);
  }
  template <typename T>
  T get() const {
    T value;
    receive(&value, sizeof value);
    return value;
  }
  // Connects `end` to the one that the other side passes, and returns when both are ready.
  void connect(End& end) const;

 private:
  void send(const void* data, size_t size) const;
  void receive(void* data, size_t size) const;

  int fd_;
};

// Another host. Start it before opening a device, while the test has one thread.
class Child {
 public:
  explicit Child(const std::function<void(const Channel&)>& body);
  ~Child() { kill(); }

  const Channel& channel() const { return *channel_; }
  pid_t pid() const { return pid_; }
  // Waits for its end, and tells whether its expectations held.
  bool succeeded();
  // Returns once all its threads have stopped, which the signal alone does not wait for.
  void stop() const;
  void kill();

 private:
  pid_t pid_;
  std::optional<Channel> channel_;
};

// Throws if `condition` stays false.
void waitUntil(const std::function<bool()>& condition);
Counters counters(int port = 0);

}  // namespace braid::sim
