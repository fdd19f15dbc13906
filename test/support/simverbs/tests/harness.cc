#include "harness.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

namespace braid::sim {
namespace {

constexpr auto kPatience = 30s;

void check(bool succeeded, const char* what) {
  if (!succeeded) throw std::runtime_error(std::string(what) + " failed: " + std::strerror(errno));
}

template <typename T>
Owned<T> own(T* object, int (*destroy)(T*), const char* what) {
  check(object != nullptr, what);
  return {object, destroy};
}

ibv_context* openDevice(int index) {
  int count = 0;
  ibv_device** list = ibv_get_device_list(&count);
  ibv_context* context = index < count ? ibv_open_device(list[index]) : nullptr;
  ibv_free_device_list(list);
  return context;
}

ibv_qp* createQp(ibv_pd* pd, ibv_cq* cq, const Options& options) {
  ibv_qp_init_attr init{nullptr, cq, cq, options.srq, {options.depth, options.depth, 3, 3, 64}, IBV_QPT_RC, 0};
  return ibv_create_qp(pd, &init);
}

uint8_t pattern(unsigned seed, size_t index) { return (seed + index + index / 251) % 255 + 1; }

}  // namespace

SimTest::SimTest() : directory(testing::TempDir() + "simverbs-test-XXXXXX") {
  check(mkdtemp(directory.data()) != nullptr, "mkdtemp");
  set("SIMVERBS_FABRIC", directory + "/fabric");
}

SimTest::~SimTest() {
  for (const std::string& name : names_) unsetenv(name.c_str());
  std::error_code ignored;
  std::filesystem::remove_all(directory, ignored);
}

void SimTest::set(const std::string& name, const std::string& value) {
  names_.push_back(name);
  setenv(name.c_str(), value.c_str(), 1);
}

Port::Port(int index)
    : context(own(openDevice(index), ibv_close_device, "ibv_open_device")),
      pd(own(ibv_alloc_pd(context.get()), ibv_dealloc_pd, "ibv_alloc_pd")) {}

Buffer::Buffer(const Port& port, size_t size, unsigned access)
    : bytes(size), mr(own(ibv_reg_mr(port.pd.get(), bytes.data(), size, access), ibv_dereg_mr, "ibv_reg_mr")) {}

Buffer& Buffer::fill(unsigned seed) {
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = pattern(seed, i);
  return *this;
}

bool Buffer::holds(unsigned seed) const {
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != pattern(seed, i)) return false;
  }
  return true;
}

size_t Buffer::written() const {
  size_t count = 0;
  for (const uint8_t& byte : bytes) count += __atomic_load_n(&byte, __ATOMIC_ACQUIRE) != 0;
  return count;
}

ibv_sge Buffer::sge(size_t offset, uint32_t length) const {
  return {reinterpret_cast<uintptr_t>(bytes.data()) + offset, length, mr->lkey};
}

End::End(const Port& port, const Options& wanted)
    : options(wanted),
      cq(own(ibv_create_cq(port.context.get(), options.cqEntries, nullptr, nullptr, 0), ibv_destroy_cq, "create_cq")),
      qp(own(createQp(port.pd.get(), cq.get(), options), ibv_destroy_qp, "ibv_create_qp")) {
  ibv_qp_attr init{.qp_state = IBV_QPS_INIT, .qp_access_flags = options.access, .port_num = 1};
  check(ibv_modify_qp(qp.get(), &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0,
        "the move to INIT");
}

EndAddress End::address() const {
  ibv_port_attr port{};
  ibv_gid gid{};
  check(ibv_query_port(qp->context, 1, &port) == 0, "ibv_query_port");
  check(ibv_query_gid(qp->context, 1, std::max(options.gidIndex, 0), &gid) == 0, "ibv_query_gid");
  return {port.lid, gid, qp->qp_num};
}

ibv_qp_attr End::rtrAttributes(const EndAddress& peer) const {
  return {.qp_state = IBV_QPS_RTR,
          .path_mtu = options.mtu,
          .rq_psn = options.receivePsn,
          .dest_qp_num = peer.qp,
          .ah_attr = {.grh = {peer.gid, options.flowLabel, static_cast<uint8_t>(options.gidIndex), 64, 106},
                      .dlid = peer.lid,
                      .sl = 3,
                      .is_global = options.gidIndex >= 0,
                      .port_num = 1},
          .max_dest_rd_atomic = options.readsIn,
          .min_rnr_timer = 12};
}

void End::connect(const EndAddress& peer) {
  ibv_qp_attr rtr = rtrAttributes(peer);
  check(ibv_modify_qp(qp.get(), &rtr, kRtrMask) == 0, "the move to RTR");
  ibv_qp_attr rts{.qp_state = IBV_QPS_RTS,
                  .sq_psn = options.sendPsn,
                  .max_rd_atomic = options.readsOut,
                  .timeout = options.timeout,
                  .retry_cnt = options.retries,
                  .rnr_retry = options.rnrRetries};
  check(ibv_modify_qp(qp.get(), &rts, kRtsMask) == 0, "the move to RTS");
}

int End::moveTo(ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  return ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE);
}

ibv_qp_state End::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  check(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &init) == 0, "ibv_query_qp");
  return attributes.qp_state;
}

int End::post(std::vector<Work> chain) {
  std::vector<ibv_send_wr> requests(chain.size());
  for (size_t i = 0; i < chain.size(); ++i) {
    Work& work = chain[i];
    requests[i] = {work.id,          i + 1 < chain.size() ? &requests[i + 1] : nullptr,
                   work.list.data(), static_cast<int>(work.list.size()),
                   work.opcode,      work.flags};
    requests[i].imm_data = work.immediate;
    requests[i].wr.rdma = {work.remote.address, work.remote.rkey};
  }
  ibv_send_wr* refused = nullptr;
  const int result = ibv_post_send(qp.get(), requests.data(), &refused);
  EXPECT_EQ(result != 0, refused != nullptr);
  return result;
}

int End::receive(uint64_t id, std::vector<ibv_sge> list) {
  ibv_recv_wr request{id, nullptr, list.data(), static_cast<int>(list.size())};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(qp.get(), &request, &refused);
}

std::optional<ibv_wc> End::poll(Clock::duration patience) {
  const auto deadline = Clock::now() + patience;
  for (ibv_wc completion{};; std::this_thread::sleep_for(200us)) {
    const int count = ibv_poll_cq(cq.get(), 1, &completion);
    check(count >= 0, "ibv_poll_cq");
    if (count == 1) return completion;
    if (Clock::now() >= deadline) return std::nullopt;
  }
}

ibv_wc End::next() {
  const std::optional<ibv_wc> completion = poll(kPatience);
  if (!completion) throw std::runtime_error("no completion came");
  return *completion;
}

ibv_wc_status End::run(const Work& work) {
  check(post(work) == 0, "ibv_post_send");
  return next().status;
}

Pair::Pair(const Port& from, const Port& to, const Options& ours, const Options& theirs)
    : a(from, ours), b(to, theirs) {
  a.connect(b.address());
  b.connect(a.address());
}

Channel::~Channel() { close(fd_); }

void Channel::send(const void* data, size_t size) const {
  check(::send(fd_, data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size), "sending to the other process");
}

void Channel::receive(void* data, size_t size) const {
  check(recv(fd_, data, size, MSG_WAITALL) == static_cast<ssize_t>(size), "hearing from the other process");
}

void Channel::connect(End& end) const {
  put(end.address());
  end.connect(get<EndAddress>());
  put(true);
  get<bool>();
}

Child::Child(const std::function<void(const Channel&)>& body) {
  int fds[2];
  check(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0, "socketpair");
  std::fflush(nullptr);
  pid_ = fork();
  check(pid_ >= 0, "fork");
  close(fds[pid_ == 0]);
  channel_.emplace(fds[pid_ != 0]);
  if (pid_ != 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  EXPECT_NO_THROW(body(*channel_));
  std::exit(testing::Test::HasFailure());
}

bool Child::succeeded() {
  int status = -1;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status == 0;
}

void Child::stop() const {
  check(::kill(pid_, SIGSTOP) == 0 && waitpid(pid_, nullptr, WUNTRACED) == pid_, "stopping the other process");
}

void Child::kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  succeeded();
}

void waitUntil(const std::function<bool()>& condition) {
  for (const auto deadline = Clock::now() + kPatience; !condition(); std::this_thread::sleep_for(200us)) {
    if (Clock::now() > deadline) throw std::runtime_error("waited in vain");
  }
}

Counters counters(int port) {
  const std::optional<Counters> found = readCounters(port);
  if (!found) throw std::runtime_error("the port has no counters");
  return *found;
}

}  // namespace braid::sim
