#include "harness/comms.h"

#include <algorithm>
#include <numeric>

#include "harness/wait.h"

std::ostream& operator<<(std::ostream& out, ncclResult_t result) { return out << braid::driver::resultName(result); }

namespace braid::contract {
namespace {

constexpr int kStale = 0x5a5a5a5a;
void* const kStalePointer = reinterpret_cast<void*>(uintptr_t{kStale});

void require(const char* call, ncclResult_t result) {
  if (result != ncclSuccess) throw PluginError(call, result);
}

// Makes a call that must write one pointer.
template <class Call>
void* obtain(const char* name, const Call& call, void* stale = kStalePointer) {
  void* output = stale;
  require(name, call(&output));
  if (output == stale) throw std::runtime_error(std::string(name) + " left a stale value in its output");
  return output;
}

Owned own(Net& net, void* object, ncclResult_t (driver::NetClient::*close)(void*)) {
  return {object, [&net, close](void* closing) { EXPECT_EQ((net.*close)(closing), ncclSuccess) << "from a close"; }};
}

template <class Attempt>
auto retry(const char* awaited, const Attempt& attempt) {
  for (Idler idler(awaited);; idler.pause()) {
    if (auto result = attempt()) return std::move(*result);
  }
}

}  // namespace

PluginError::PluginError(const char* call, ncclResult_t returned)
    : std::runtime_error(std::string(call) + " returned " + driver::resultName(returned)), result(returned) {}

ncclResult_t resultOf(const std::function<void()>& calls) {
  try {
    calls();
  } catch (const PluginError& error) {
    return error.result;
  }
  return ncclSuccess;
}

static std::atomic<uint64_t> communicators{0};

Net::Net(int version, int trafficClass, const char* path) : NetClient(path, version) {
  require("init", init(++communicators, trafficClass));
}

Net::Net(ncclProfilerCallback_t profiler, void* parent, int version) : NetClient(PLUGIN_PATH, version) {
  profileWith(profiler, parent);
  require("init", init(++communicators));
}

Net::~Net() { EXPECT_EQ(finalize(), ncclSuccess); }

ncclResult_t initResult() {
  return resultOf([] { const Net net; });
}

int Net::deviceCount() {
  int count = -1;
  require("devices", devices(&count));
  return count;
}

ncclNetProperties_v12_t Net::properties(int dev) {
  ncclNetProperties_v12_t props{};
  require("getProperties", getProperties(dev, &props));
  return props;
}

std::vector<std::string> Net::deviceNames() {
  std::vector<std::string> names(deviceCount());
  for (size_t dev = 0; dev < names.size(); ++dev) names[dev] = properties(static_cast<int>(dev)).name;
  return names;
}

int Net::fuse(const std::vector<int>& members) {
  int dev = kStale;
  require("makeVDevice", makeVDevice(&dev, members));
  return dev;
}

Request::Request(Net& net, void* handle, size_t count, Ledger::Direction* account, size_t bytes)
    : net_(&net), handle_(handle), sizes_(count, -1), account_(account), bytes_(bytes) {
  if (account_ != nullptr) account_->unfinished += bytes_;
}

bool Request::test() {
  if (handle_ == nullptr) return true;
  int done = kStale;
  std::array<int, kMaxRecvs + 1> sizes{};
  sizes.fill(kStale);
  require("test", net_->test(handle_, &done, sizes_.empty() ? nullptr : sizes.data()));
  if (done == kStale) throw std::runtime_error("test left a stale value in *done");
  if (done == 0) return false;
  if (sizes.at(sizes_.size()) != kStale) throw std::runtime_error("test wrote more sizes than the request has buffers");
  handle_ = nullptr;
  std::copy_n(sizes.begin(), sizes_.size(), sizes_.begin());
  if (account_ != nullptr) {
    account_->unfinished -= bytes_;
    account_->completed += std::accumulate(sizes_.begin(), sizes_.end(), uint64_t{0});
  }
  return true;
}

void Request::wait() { waitAll({this}); }

void waitAll(const std::vector<Request*>& requests) {
  waitFor("requests to complete", [&] {
    return std::count_if(requests.begin(), requests.end(), [](Request* request) { return !request->test(); }) == 0;
  });
}

Owned Comm::registerMemory(void* data, size_t size, int type) const {
  return ownRegistration(obtain("regMr", [&](void** mr) { return net_->regMr(comm_.get(), data, size, type, mr); }));
}

Owned Comm::registerDmaBuf(void* address, size_t size, int fd) const {
  return ownRegistration(obtain("regMrDmaBuf", [&](void** mr) {
    return net_->regMrDmaBuf(comm_.get(), address, size, NCCL_PTR_CUDA, 0, fd, mr);
  }));
}

Owned Comm::ownRegistration(void* mr) const {
  return {mr, [net = net_, comm = comm_.get()](void* owned) { EXPECT_EQ(net->deregMr(comm, owned), ncclSuccess); }};
}

std::optional<Request> Sender::trySend(const Span& data, int tag) const {
  void* request =
      obtain("isend", [&](void** out) { return net_->isend(comm_.get(), data.data, data.size, tag, data.mr, out); });
  if (request == nullptr) return std::nullopt;
  return Request(*net_, request, 1, &host::ledger().sends, data.size);
}

Request Sender::send(const Span& data, int tag) const {
  return retry("isend to take a message", [&] { return trySend(data, tag); });
}

std::optional<Request> Receiver::tryReceive(const std::vector<Slot>& group, Completion completion) const {
  std::vector<void*> data;
  std::vector<size_t> sizes;
  std::vector<int> tags;
  std::vector<void*> mrs;
  for (const Slot& slot : group) {
    data.push_back(slot.buffer.data);
    sizes.push_back(slot.buffer.size);
    tags.push_back(slot.tag);
    mrs.push_back(slot.buffer.mr);
  }
  const auto post = [&](void** out) {
    return net_->irecv(comm_.get(), static_cast<int>(group.size()), data.data(), sizes.data(), tags.data(), mrs.data(),
                       out);
  };
  void* const marker = reinterpret_cast<void*>(NCCL_NET_OPTIONAL_RECV_COMPLETION);
  void* request = obtain("irecv", post, completion == Completion::kOptional ? marker : kStalePointer);
  if (request == nullptr) return std::nullopt;
  return Request(*net_, request, group.size(), &host::ledger().receives,
                 std::accumulate(sizes.begin(), sizes.end(), size_t{0}));
}

Request Receiver::receive(const std::vector<Slot>& group) const {
  return retry("irecv to take a group", [&] { return tryReceive(group); });
}

Request Receiver::startFlush(const Span& received) const {
  void* data = received.data;
  void* mr = received.mr;
  int size = static_cast<int>(received.size);
  // A null request has finished already.
  return {*net_, obtain("iflush", [&](void** out) { return net_->iflush(comm_.get(), 1, &data, &size, &mr, out); }), 0};
}

Buffer::Buffer(const Comm& comm, size_t bytes)
    : memory_(bytes), registration_(comm.registerMemory(memory_.data(), bytes)) {
  data = memory_.data();
  size = bytes;
  mr = registration_.get();
}

void Buffer::revoke() {
  registration_.reset();
  memory_.replacePages(PROT_NONE);
}

Listener::Listener(Net& net, int dev) : net_(&net) {
  // The handle that travels is a copy, and the second of these shows a write beyond the first.
  std::array<Handle, 2> scratch;
  listener_ = own(net, obtain("listen", [&](void** out) { return net.listen(dev, scratch.data(), out); }),
                  &driver::NetClient::closeListen);
  EXPECT_TRUE(scratch[1].bytes == Handle{}.bytes) << "listen wrote beyond the handle";
  handle_ = scratch[0];
}

std::optional<Receiver> Listener::tryAccept() {
  void* comm = obtain("accept", [&](void** out) { return net_->accept(listener_.get(), out); });
  if (comm == nullptr) return std::nullopt;
  listener_.reset();
  return Receiver(*net_, own(*net_, comm, &driver::NetClient::closeRecv));
}

Receiver Listener::accept() {
  return retry("accept", [&] { return tryAccept(); });
}

void Listener::abandon() {
  listener_.get_deleter() = [](void*) {};
}

std::optional<Sender> tryConnect(Net& net, Handle& handle, int dev) {
  void* comm = obtain("connect", [&](void** out) { return net.connect(dev, &handle, out); });
  if (comm == nullptr) return std::nullopt;
  return Sender(net, own(net, comm, &driver::NetClient::closeSend));
}

Sender connect(Net& net, Handle handle, int dev) {
  return retry("connect", [&] { return tryConnect(net, handle, dev); });
}

Sender connectToPeer(Net& net, int dev) { return connect(net, host::hear<Handle>(), dev); }

Receiver acceptPeer(Net& net, int dev) {
  Listener listener(net, dev);
  host::tell(listener.handle());
  return listener.accept();
}

Loop connectLoop(Net& net, int dev) {
  Listener listener(net, dev);
  return connectLoop(net, listener, dev);
}

Loop connectLoop(Net& net, Listener& listener, int dev) {
  Handle handle = listener.handle();
  std::optional<Sender> sender;
  std::optional<Receiver> receiver;
  return retry("connect and accept", [&]() -> std::optional<Loop> {
    if (!sender) sender = tryConnect(net, handle, dev);
    if (!receiver) receiver = listener.tryAccept();
    if (!sender || !receiver) return std::nullopt;
    return Loop{std::move(*sender), std::move(*receiver)};
  });
}

}  // namespace braid::contract
