// NCCL's side of the plugin interface, with an owner for everything that the plugin hands out.
// Every call starts with rubbish in its outputs, and throws if the plugin fails or leaves the rubbish there.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "common/net_client.h"
#include "harness/host.h"
#include "harness/system.h"

// So that GoogleTest names a result.
std::ostream& operator<<(std::ostream& out, ncclResult_t result);

namespace braid::contract {

inline constexpr int kMaxRecvs = 8;

class PluginError : public std::runtime_error {
 public:
  PluginError(const char* call, ncclResult_t returned);

  ncclResult_t result;
};

// The error that the plugin returns to one of the calls in `calls`, or ncclSuccess.
ncclResult_t resultOf(const std::function<void()>& calls);

// A communicator's use of the plugin, from init to finalize. Version 0 is the newest.
class Net : public driver::NetClient {
 public:
  explicit Net(int version = 0, int trafficClass = NCCL_NET_TRAFFIC_CLASS_UNDEF, const char* path = PLUGIN_PATH);
  Net(ncclProfilerCallback_t profiler, void* parent, int version = 0);
  Net(const Net&) = delete;
  ~Net();

  int deviceCount();
  ncclNetProperties_v12_t properties(int dev);
  std::vector<std::string> deviceNames();
  int fuse(const std::vector<int>& members);
};

// What init says to a new communicator.
ncclResult_t initResult();

// A comm, a listener or a registration.
using Owned = std::unique_ptr<void, std::function<void(void*)>>;

struct Span {
  Span part(size_t offset, size_t bytes) const { return {data + offset, bytes, mr}; }
  Span first(size_t bytes) const { return part(0, bytes); }

  std::byte* data = nullptr;
  size_t size = 0;
  void* mr = nullptr;
};

class Request {
 public:
  // `count` is how many sizes `test` must write. A flush has none, and no account.
  Request(Net& net, void* handle, size_t count, Ledger::Direction* account = nullptr, size_t bytes = 0);

  // Never asks the plugin again after it has said yes.
  bool test();
  void wait();
  const std::vector<int>& sizes() const { return sizes_; }

 private:
  Net* net_;
  void* handle_;
  std::vector<int> sizes_;
  Ledger::Direction* account_;
  size_t bytes_;
};

// Tests every request in each round, since one may need another's calls to make progress.
void waitAll(const std::vector<Request*>& requests);

class Comm {
 public:
  Comm(Net& net, Owned comm) : net_(&net), comm_(std::move(comm)) {}

  Owned registerMemory(void* data, size_t size, int type = NCCL_PTR_HOST) const;
  Owned registerDmaBuf(void* address, size_t size, int fd) const;
  void* get() const { return comm_.get(); }
  void close() { comm_.reset(); }

 protected:
  Net* net_;
  Owned comm_;

 private:
  Owned ownRegistration(void* mr) const;
};

class Sender : public Comm {
 public:
  using Comm::Comm;

  std::optional<Request> trySend(const Span& data, int tag = 0) const;
  Request send(const Span& data, int tag = 0) const;
};

struct Slot {
  Span buffer;
  int tag = 0;
};

enum class Completion { kRequired, kOptional };

class Receiver : public Comm {
 public:
  using Comm::Comm;

  std::optional<Request> tryReceive(const std::vector<Slot>& group,
                                    Completion completion = Completion::kRequired) const;
  Request receive(const std::vector<Slot>& group) const;
  Request receive(const Span& buffer) const { return receive(std::vector{Slot{buffer}}); }
  Request startFlush(const Span& received) const;
  void flush(const Span& received) const { startFlush(received).wait(); }
};

// Registered memory. Like NCCL's, it is deregistered and then unmapped at once.
class Buffer : public Span {
 public:
  Buffer(const Comm& comm, size_t bytes);

  // Deregisters, and makes any later touch a crash.
  void revoke();

 private:
  Mapping memory_;
  Owned registration_;
};

struct Handle {
  alignas(8) std::array<std::byte, NCCL_NET_HANDLE_MAXSIZE> bytes{};
};

class Listener {
 public:
  explicit Listener(Net& net, int dev = 0);

  const Handle& handle() const { return handle_; }
  // Closes the listener as soon as it has accepted, as NCCL does.
  std::optional<Receiver> tryAccept();
  Receiver accept();
  // Never closes it, as NCCL does after a failed setup.
  void abandon();

 private:
  Net* net_;
  Handle handle_;
  Owned listener_;
};

// Retries must pass the same copy of the handle.
std::optional<Sender> tryConnect(Net& net, Handle& handle, int dev = 0);
Sender connect(Net& net, Handle handle, int dev = 0);

// The two ends of a connection between hosts.
Sender connectToPeer(Net& net, int dev = 0);
Receiver acceptPeer(Net& net, int dev = 0);

// A connection from a host to itself.
struct Loop {
  Sender sender;
  Receiver receiver;
};
Loop connectLoop(Net& net, int dev = 0);
Loop connectLoop(Net& net, Listener& listener, int dev = 0);

}  // namespace braid::contract
