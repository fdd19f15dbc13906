// What the variables do to the devices: addresses, limits, options and counters.
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <climits>
#include <fstream>

#include "harness.h"

namespace braid::sim {
namespace {

using Devices = SimTest;

// "ADDRESS vVERSION", or the error.
std::string describeGid(const Port& port, uint32_t index) {
  ibv_gid_entry entry{};
  if (const int error = ibv_query_gid_ex(port.context.get(), 1, index, &entry, 0)) return strerrorname_np(error);
  char text[INET6_ADDRSTRLEN];
  return std::string(inet_ntop(AF_INET6, &entry.gid, text, sizeof text)) + " v" + std::to_string(entry.gid_type);
}

ibv_wc_status statusBetween(int from, int to, int ourGid = -1, int theirGid = -1) {
  const Port ours(from);
  const Port theirs(to);
  return Pair(ours, theirs, {.gidIndex = ourGid}, {.gidIndex = theirGid}).a.run({});
}

TEST_F(Devices, ExportsHaveTheVersionsOfRdmaCore) {
  const std::pair<const char*, const char*> symbols[] = {
      {"ibv_get_device_list", "IBVERBS_1.1"}, {"ibv_event_type_str", "IBVERBS_1.1"},
      {"ibv_fork_init", "IBVERBS_1.1"},       {"ibv_reg_mr_iova2", "IBVERBS_1.8"},
      {"ibv_set_ece", "IBVERBS_1.10"},        {"_ibv_query_gid_ex", "IBVERBS_1.11"},
      {"ibv_reg_dmabuf_mr", "IBVERBS_1.12"}};
  for (const auto& symbol : symbols)
    EXPECT_NE(dlvsym(RTLD_DEFAULT, symbol.first, symbol.second), nullptr) << symbol.first;
}

TEST_F(Devices, BadVariablesAreNamed) {
  const std::pair<const char*, const char*> cases[] = {{"SIMVERBS_PORTS", "4gbit,"}, {"SIMVERBS_PORTS", "-1gbit"},
                                                       {"SIMVERBS_SPEED", "3gbit"},  {"SIMVERBS_LINK", "ib,roce"},
                                                       {"SIMVERBS_MTU", "1500"},     {"SIMVERBS_DROP", "sim1"},
                                                       {"SIMVERBS_ECE", "yes"},      {"SIMVERBS_PROTS", "max"}};
  for (const auto& bad : cases) {
    set(bad.first, bad.second);
    testing::internal::CaptureStderr();
    EXPECT_EQ(ibv_get_device_list(nullptr), nullptr) << bad.second;
    EXPECT_EQ(errno, EINVAL);
    EXPECT_NE(testing::internal::GetCapturedStderr().find(bad.first), std::string::npos) << bad.second;
    unsetenv(bad.first);
  }
}

TEST_F(Devices, PortsReportTheirNominalSpeedNotTheirRate) {
  set("SIMVERBS_PORTS", "4gbit,1gbit");
  set("SIMVERBS_SPEED", "400gbit,25gbit");
  set("SIMVERBS_LINK", "ib,roce");
  set("SIMVERBS_MTU", "4096,1024");
  const auto describe = [](const Port& port) {
    ibv_port_attr a{};
    EXPECT_EQ(ibv_query_port(port.context.get(), 1, &a), 0);
    return std::vector<int>{a.state, a.active_width, a.active_speed, a.link_layer, a.active_mtu, a.lid};
  };
  const Port first(0);
  const Port second(1);
  EXPECT_STREQ(ibv_get_device_name(second.context->device), "sim1");
  EXPECT_EQ(describe(first), (std::vector<int>{IBV_PORT_ACTIVE, 2, 128, IBV_LINK_LAYER_INFINIBAND, IBV_MTU_4096, 16}));
  EXPECT_EQ(describe(second), (std::vector<int>{IBV_PORT_ACTIVE, 1, 32, IBV_LINK_LAYER_ETHERNET, IBV_MTU_1024, 0}));

  End end(second, {.gidIndex = 3});
  EXPECT_THROW(end.connect(end.address()), std::runtime_error) << "a path MTU above the port's";
}

TEST_F(Devices, GidTablesLookLikeLinuxs) {
  set("SIMVERBS_PORTS", "max,max");
  set("SIMVERBS_LINK", "roce,roce6");
  set("SIMVERBS_GID_OFFSET", "2");
  const Port ipv4(0);
  const Port ipv6(1);
  std::vector<std::string> table;
  for (const uint32_t index : {1, 2, 3, 4, 5, 6, 32}) table.push_back(describeGid(ipv4, index));
  EXPECT_EQ(table, (std::vector<std::string>{"ENODATA", "fe80::5:0:1 v1", "fe80::5:0:1 v2", "::ffff:10.200.0.1 v1",
                                             "::ffff:10.200.0.1 v2", "ENODATA", "EINVAL"}));
  EXPECT_EQ(describeGid(ipv6, 5), "fd00:5:0:1::1 v2");
}

TEST_F(Devices, ThePreloadLibraryAnswersForSysfs) {
  set("SIMVERBS_LINK", "roce");
  void* library = dlopen(SYSFS_PRELOAD, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto resolve = [library](const std::string& path) {
    char resolved[PATH_MAX] = "";
    reinterpret_cast<char* (*)(const char*, char*)>(dlsym(library, "realpath"))(path.c_str(), resolved);
    return std::string(resolved);
  };
  const std::string function = resolve("/sys/class/infiniband/sim1/device");
  EXPECT_EQ(function, "/sys/devices/pciffff:00/ffff:00:00.1");
  EXPECT_EQ(resolve(function + "/subsystem"), "/sys/bus/pci");
  EXPECT_EQ(resolve("/proc/.."), "/");

  const auto typeOf = [library](int index) {
    const std::string path = "/sys/class/infiniband/sim0/ports/1/gid_attrs/types/" + std::to_string(index);
    const int fd = reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(library, "open"))(path.c_str(), O_RDONLY);
    char text[16] = "";
    std::string result = read(fd, text, sizeof text - 1) < 0 ? strerrorname_np(errno) : text;
    close(fd);
    return result;
  };
  EXPECT_EQ(typeOf(2), "IB/RoCE v1\n");
  EXPECT_EQ(typeOf(3), "RoCE v2\n");
  EXPECT_EQ(typeOf(4), "EINVAL");

  set("SIMVERBS_FAR", "1");
  EXPECT_EQ(resolve("/sys/class/infiniband/sim1/device"), "/sys/devices/pciffff:00/ffff:00:02.0/ffff:02:00.0");
  for (const bool gpu : {false, true}) {
    set("SIMVERBS_GPU", std::to_string(gpu));
    const char* const sign = "/sys/module/nvidia_peermem/version";
    EXPECT_EQ(reinterpret_cast<int (*)(const char*, int)>(dlsym(library, "access"))(sign, F_OK) == 0, gpu);
    EXPECT_EQ(close(reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(library, "open"))(sign, O_RDONLY)) == 0,
              gpu);
  }
}

TEST_F(Devices, OnlyRoutableRoceV2CrossesRails) {
  set("SIMVERBS_PORTS", "max,max");
  for (const char* link : {"roce", "roce6"}) {
    set("SIMVERBS_LINK", link);
    for (int gid = 0; gid < 4; ++gid) {
      EXPECT_EQ(statusBetween(1, 1, gid, gid), IBV_WC_SUCCESS) << link << gid;
      EXPECT_EQ(statusBetween(0, 1, gid, gid), gid == 3 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR) << link << gid;
    }
    EXPECT_EQ(statusBetween(0, 0, 2, 3), IBV_WC_RETRY_EXC_ERR) << "the ends differ in RoCE version";
    EXPECT_THROW(statusBetween(0, 0), std::runtime_error) << "no global route header";
    EXPECT_THROW(statusBetween(0, 0, 4, 4), std::runtime_error) << "an empty slot";
  }
}

TEST_F(Devices, IsolatedRailsAndDroppingPortsExhaustTheRetries) {
  set("SIMVERBS_PORTS", "max,max,max");
  set("SIMVERBS_DROP", "sim2");
  EXPECT_EQ(statusBetween(0, 1), IBV_WC_SUCCESS);
  EXPECT_EQ(statusBetween(0, 2), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(statusBetween(2, 0), IBV_WC_RETRY_EXC_ERR);

  set("SIMVERBS_ISOLATED", "1");
  set("SIMVERBS_ACK_TIMEOUT_MS", "25");
  EXPECT_EQ(statusBetween(1, 1), IBV_WC_SUCCESS);
  const auto start = Clock::now();
  EXPECT_EQ(statusBetween(0, 1), IBV_WC_RETRY_EXC_ERR);
  EXPECT_GE(Clock::now() - start, 4 * 25ms);
}

TEST_F(Devices, AWrongLidReachesNobody) {
  const Port port;
  End from(port);
  End to(port);
  EndAddress wrong = to.address();
  wrong.lid += 16;
  from.connect(wrong);
  to.connect(from.address());
  EXPECT_EQ(from.run({}), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Devices, AnInfiniBandPortMayNeedAGlobalRouteHeader) {
  set("SIMVERBS_GRH", "1");
  const Port port;
  ibv_port_attr attributes{};
  ASSERT_EQ(ibv_query_port(port.context.get(), 1, &attributes), 0);
  EXPECT_EQ(attributes.flags, IBV_QPF_GRH_REQUIRED);
  EXPECT_THROW(statusBetween(0, 0), std::runtime_error);
  EXPECT_EQ(statusBetween(0, 0, 0, 0), IBV_WC_SUCCESS);
  End end(port, {.gidIndex = 0, .flowLabel = 1 << 20});
  EXPECT_THROW(end.connect(end.address()), std::runtime_error) << "a flow label of 21 bits";
}

TEST_F(Devices, LimitsHoldUntilSomethingIsFreed) {
  for (const char* limit : {"SIMVERBS_MAX_QP", "SIMVERBS_MAX_CQ"}) {
    set(limit, "1");
    const Port port;
    std::optional<End> first(std::in_place, port);
    EXPECT_THROW(End{port}, std::runtime_error) << limit;
    first.reset();
    EXPECT_NO_THROW(End{port}) << limit;
    unsetenv(limit);
  }
  set("SIMVERBS_MAX_LOCKED_BYTES", "1000000");
  const Port port;
  Buffer first(port, 600000);
  EXPECT_EQ(ibv_reg_mr(port.pd.get(), first.bytes.data(), 600000, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  first.mr.reset();
  EXPECT_NO_THROW(Buffer(port, 600000));
}

TEST_F(Devices, EceAndDmaBufCanBeAbsent) {
  set("SIMVERBS_ECE", "0");
  const Port port;
  ibv_ece ece{};
  EXPECT_EQ(ibv_query_ece(End(port).qp.get(), &ece), EOPNOTSUPP);
  EXPECT_EQ(ibv_reg_dmabuf_mr(port.pd.get(), 0, 0, 0, -1, 0), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST_F(Devices, EceIsSetBeforeRtr) {
  const Port port;
  End end(port);
  ibv_ece ece{};
  ASSERT_EQ(ibv_query_ece(end.qp.get(), &ece), 0);
  const uint64_t before = counters().eceSet;
  EXPECT_EQ(ibv_set_ece(end.qp.get(), &ece), 0);
  end.connect(end.address());
  EXPECT_EQ(ibv_set_ece(end.qp.get(), &ece), EINVAL);
  EXPECT_EQ(counters().eceSet, before + 1);
}

TEST_F(Devices, ADmaBufOutlivesItsDescriptor) {
  set("SIMVERBS_DMABUF", "1");
  const Port port;
  EXPECT_EQ(ibv_reg_dmabuf_mr(port.pd.get(), 0, 0, 0, -1, 0), nullptr);
  EXPECT_EQ(errno, EBADF);

  const int fd = memfd_create("buffer", 0);
  ASSERT_EQ(ftruncate(fd, 8192), 0);
  void* view = mmap(nullptr, 8192, PROT_READ, MAP_SHARED, fd, 0);
  EXPECT_EQ(ibv_reg_dmabuf_mr(port.pd.get(), 4100, 4096, 0x10004, fd, kAllRights), nullptr) << "past the end";
  EXPECT_EQ(ibv_reg_dmabuf_mr(port.pd.get(), 4100, 100, 0x10000, fd, kAllRights), nullptr) << "another place in a page";
  const Owned<ibv_mr> mr(ibv_reg_dmabuf_mr(port.pd.get(), 4100, 100, 0x10004, fd, kAllRights), ibv_dereg_mr);
  close(fd);
  ASSERT_NE(mr, nullptr);

  Buffer source(port, 100);
  EXPECT_EQ(Pair(port, port).a.run({.list = {source.fill(1).sge()}, .remote = {0x10004, mr->rkey}}), IBV_WC_SUCCESS);
  EXPECT_EQ(std::memcmp(static_cast<char*>(view) + 4100, source.bytes.data(), 100), 0);
  munmap(view, 8192);
}

TEST_F(Devices, CountersAreWrittenAtExit) {
  set("SIMVERBS_PORTS", "max,max");
  set("SIMVERBS_LINK", "roce");
  set("SIMVERBS_COUNTERS", directory + "/counters");
  Child child([](const Channel&) {
    const Port port(1);
    const Buffer buffer(port, 100, kAllRights | IBV_ACCESS_RELAXED_ORDERING);
    Pair pair(port, port, {.gidIndex = 3}, {.gidIndex = 3});
    ASSERT_EQ(pair.b.receive(), 0);
    ASSERT_EQ(pair.a.post({{IBV_WR_RDMA_WRITE_WITH_IMM, {buffer.sge()}, buffer.remote(), 0},
                           {IBV_WR_RDMA_READ, {buffer.sge()}, buffer.remote()}}),
              0);
    pair.a.next();
    EXPECT_EQ(std::tuple(counters(1).qpsLive, counters(1).registrationsLive, counters(0).qpsTotal),
              std::tuple(2, 1, 0));
    EXPECT_FALSE(readCounters(2));
  });
  std::string path = directory + "/counters/simverbs-" + std::to_string(child.pid()) + ".json";
  ASSERT_TRUE(child.succeeded());

  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  EXPECT_NE(text.find(R"({"device": "sim1", "sendDoorbells": 1, "recvDoorbells": 1, "sendRequests": 2, )"
                      R"("recvRequests": 1, "sendCompletions": 1, "recvCompletions": 1, "errorCompletions": 0, )"
                      R"("bytesWritten": 100, "bytesReceived": 100, "reads": 1, "rnrWaits": 0, )"
                      R"("registrationsLive": 0, "registrationsTotal": 1, "registrationsRelaxed": 1, )"
                      R"("registrationsDmaBuf": 0, "qpsLive": 0, "qpsTotal": 2, "eceSet": 0, )"
                      R"("lastTrafficClass": 106, "lastServiceLevel": 3, "cqsLive": 0, )"
                      R"("pinnedBytes": 0, "lastFlowLabel": 0, "bytesOnSecondMember": )"),
            std::string::npos)
      << text;
}

}  // namespace
}  // namespace braid::sim
