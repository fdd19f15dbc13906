// Registration, and GPUDirect with a memfd in place of a GPU's memory.
#include <fstream>
#include <future>

#include "harness/payload.h"
#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

using sim::Counters;

constexpr size_t kSize = 256 * kKiB;

void carry(const Loop& loop, const Span& out, const Span& in) {
  Request receive = loop.receiver.receive(in);
  Request send = loop.sender.send(out);
  waitAll({&send, &receive});
}

SUITE_ON(Registration, allFabrics());

// A cache that outlived its last reference would send from, and write to, the old pages.
TEST_P(Registration, AnAddressThatIsReusedMeansItsNewPages) {
  run(first(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const Mapping source(kSize);
    const Mapping target(kSize);
    for (size_t round = 0; round < 3; ++round) {
      source.replacePages();
      target.replacePages();
      const Owned sourceMr = loop.sender.registerMemory(source.data(), kSize);
      const Owned targetMr = loop.receiver.registerMemory(target.data(), kSize);
      const Span out{source.data(), kSize, sourceMr.get()};
      const Span in{target.data(), kSize, targetMr.get()};
      fill(out, round);
      carry(loop, out, in);
      EXPECT_TRUE(holds(in, round));
    }
  });
}

TEST_P(Registration, OverlappingRangesOutliveOneAnother) {
  run(first(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const Buffer out(loop.sender, kSize);
    const Mapping memory(3 * kSize);
    const auto cover = [&](size_t offset, size_t size) {
      return loop.receiver.registerMemory(memory.data() + offset, size);
    };
    Owned head = cover(0, kSize);
    const Owned straddling = cover(kSize / 2 + 3, kSize);
    Owned whole = cover(0, 3 * kSize);
    const Owned inner = cover(2 * kSize - 5, kSize);
    head.reset();
    whole.reset();
    fill(out, 0);
    for (const Span& in : {Span{memory.data() + kSize / 2 + 3, kSize, straddling.get()},
                           Span{memory.data() + 2 * kSize - 5, kSize, inner.get()}}) {
      carry(loop, out, in);
      EXPECT_TRUE(holds(in, 0));
    }
  });
}

TEST_P(Registration, OverlapsDataCallsFromAnotherThread) {
  run(first(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const auto traffic = [&] { transfer(loop, stream(affordable(300), 40 * kKiB)); };
    std::future<void> progress = std::async(std::launch::async, traffic);
    do {
      const Buffer out(loop.sender, 8 * kKiB);
      const Buffer in(loop.receiver, 8 * kKiB);
    } while (progress.wait_for(std::chrono::microseconds(100)) != std::future_status::ready);
    progress.get();
  });
}

// How many regions 3 registrations of one pool, on 3 comms, add; and checks that the last reference drops them.
void expectRegionsForOnePool(uint64_t expected) {
  Net net;
  const Loop one = connectLoop(net);
  const Loop other = connectLoop(net);
  const Mapping pool(2 * kSize);
  const uint64_t before = host::count(&Counters::registrationsLive);
  const auto added = [&] { return host::count(&Counters::registrationsLive) - before; };
  Owned earliest = other.sender.registerMemory(pool.data(), pool.size());
  Owned outMr = one.sender.registerMemory(pool.data(), pool.size());
  Owned inMr = one.receiver.registerMemory(pool.data(), pool.size());
  EXPECT_EQ(added(), expected);

  earliest.reset();
  const Span out{pool.data(), kSize, outMr.get()};
  const Span in{pool.data() + kSize, kSize, inMr.get()};
  fill(out, 0);
  carry(one, out, in);
  EXPECT_TRUE(holds(in, 0));
  outMr.reset();
  EXPECT_EQ(added(), 1U);
  inMr.reset();
  EXPECT_EQ(added(), 0U);
}

TEST(RegistrationCache, SharesARegionUntilItsLastReference) {
  run(simulatedHost(), [] { expectRegionsForOnePool(1); });
}

TEST(RegistrationCache, CanBeSwitchedOff) {
  run(simulatedHost({{"BRAID_REGISTRATION_CACHE", "off"}}), [] { expectRegionsForOnePool(3); });
}

TEST(RelaxedOrdering, FollowsNcclsVariable) {
  for (const std::string setting : {"", "0", "1"}) {
    SCOPED_TRACE("NCCL_IB_PCI_RELAXED_ORDERING=" + setting);
    run(simulatedHost({{"NCCL_IB_PCI_RELAXED_ORDERING", setting}}), [&] {
      Net net;
      const Loop loop = connectLoop(net);
      const uint64_t before = host::count(&Counters::registrationsRelaxed);
      transfer(loop, sample());
      EXPECT_EQ(host::count(&Counters::registrationsRelaxed) - before, setting == "0" ? 0U : 2U);
    });
  }
}

// As with a GPU, the CPU cannot touch the address that is registered. The test looks through another mapping.
class DeviceBuffer : public Span {
 public:
  explicit DeviceBuffer(const Comm& comm) : DeviceBuffer(comm, Descriptor(memfd_create("gpu", 0), "make a memfd")) {}

  Span view() const { return {view_.data(), kSize}; }

 private:
  // The descriptor is closed straight after the registration, as NCCL's is.
  DeviceBuffer(const Comm& comm, const Descriptor& file) : view_(kSize, MAP_SHARED, file.get()) {
    checked(ftruncate(file.get(), kSize), "size a memfd");
    address_.replacePages(PROT_NONE);
    registration_ = comm.registerDmaBuf(address_.data(), kSize, file.get());
    Span::operator=({address_.data(), kSize, registration_.get()});
  }

  Mapping address_{kSize};
  Mapping view_;
  Owned registration_;
};

TEST(GpuDirect, DmaBufCarriesDataAndAFlushReadsThroughEachRailThatDelivered) {
  const Environment threeRails{{"SIMVERBS_DMABUF", "1"}, {"SIMVERBS_PORTS", "max,max,max"}};
  for (const std::string routes : {"sim0 weight=1, sim1 weight=1, sim2 weight=1", "sim0 weight=0, sim2 weight=1"}) {
    SCOPED_TRACE(routes);
    run(simulatedHost(threeRails).with({{"BRAID_ROUTES", routes}}), [] {
      Net net;
      const Loop loop = connectLoop(net);
      const DeviceBuffer out(loop.sender);
      const DeviceBuffer in(loop.receiver);
      EXPECT_GE(host::count(&Counters::registrationsDmaBuf), 2U);
      for (const size_t size : {kSize, size_t{64}, kSize - 1}) {
        std::array<Counters, 3> before{};
        for (int port = 0; port < 3; ++port) before.at(port) = sim::readCounters(port).value();
        fill(out.view(), size);
        carry(loop, out.first(size), in);
        loop.receiver.flush(in.first(size));
        EXPECT_TRUE(holds(in.view().first(size), size));
        for (int port = 0; port < 3; ++port) {
          // Only payload comes in such amounts: the rest is CTS messages.
          const bool delivered = host::count(&Counters::bytesReceived, port) > before.at(port).bytesReceived + 4 * kKiB;
          if (delivered) {
            EXPECT_GT(host::count(&Counters::reads, port), before.at(port).reads) << "sim" << port;
          }
        }
        EXPECT_GT(host::count(&Counters::reads), before[0].reads + before[1].reads + before[2].reads);
      }
    });
  }
}

TEST(GpuDirect, FlushesThatEndBetweenTwoPollsAllFinish) {
  run(simulatedHost({{"SIMVERBS_DMABUF", "1"}, {"SIMVERBS_PORTS", "max"}}), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const DeviceBuffer out(loop.sender);
    const DeviceBuffer in(loop.receiver);
    for (int round = 0; round < 200; ++round) {
      carry(loop, out.first(64), in);
      // This has arrived unseen when the first flush starts, so the second can follow at once.
      Request next = loop.receiver.receive(in);
      loop.sender.send(out.first(64)).wait();
      Request first = loop.receiver.startFlush(in.first(64));
      next.wait();
      Request second = loop.receiver.startFlush(in.first(64));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      waitAll({&first, &second});
    }
    EXPECT_GT(host::count(&Counters::reads), 200U) << "no second flush was needed";
  });
}

void expectGpuDirect(bool dmaBuf, bool peerMemory, const std::string& setting) {
  SCOPED_TRACE(testing::Message() << "DMA-BUF " << dmaBuf << ", peer memory " << peerMemory << ", " << setting);
  const TemporaryDirectory sysfs;
  if (peerMemory) {
    std::filesystem::create_directories(sysfs.path() / "module/nvidia_peermem");
    std::ofstream(sysfs.path() / "module/nvidia_peermem/version") << "1.0\n";
  }
  const bool on = setting == "on" && (dmaBuf || peerMemory);
  const Environment environment{{"SIMVERBS_DMABUF", dmaBuf ? "1" : "0"},
                                {"SIMVERBS_QUIET", "1"},
                                {"BRAID_SYSFS_ROOT", sysfs.path()},
                                {"BRAID_GPUDIRECT", setting}};
  const Log log = run(simulatedHost(environment), [&] {
    const int support = Net().properties(0).ptrSupport;
    EXPECT_EQ((support & NCCL_PTR_DMABUF) != 0, on && dmaBuf);
    EXPECT_EQ((support & NCCL_PTR_CUDA) != 0, on && peerMemory);
  });
  EXPECT_EQ(static_cast<bool>(log.says({"GPUDirect off ("})), !on) << log.text();
}

TEST(GpuDirect, IsOfferedOnlyWhereAProbeProvesIt) {
  for (const bool dmaBuf : {false, true}) {
    for (const bool peerMemory : {false, true}) expectGpuDirect(dmaBuf, peerMemory, "on");
  }
}

TEST(GpuDirect, CanBeSwitchedOff) { expectGpuDirect(true, true, "off"); }

TEST(GpuDirect, ATcpConnectionRefusesGpuMemoryAndSaysWhy) {
  run(tcpHost(), [] {
    Net net;
    EXPECT_EQ(net.properties(0).ptrSupport, NCCL_PTR_HOST);
    const Loop loop = connectLoop(net);
    const Mapping memory(kSize);
    EXPECT_NE(resultOf([&] { loop.sender.registerMemory(memory.data(), kSize, NCCL_PTR_CUDA); }), ncclSuccess);
    EXPECT_TRUE(host::log().warns({"GPU", "TCP"}));
    transfer(loop, sample());
  });
}

}  // namespace
}  // namespace braid::contract
