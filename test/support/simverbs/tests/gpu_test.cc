// GPU memory, on the fake libcuda.
#include <fakecuda.h>

#include <algorithm>

#include "harness.h"

namespace braid::sim {
namespace {

constexpr size_t kBytes = 200'000;  // several packets

struct GpuBuffer {
  explicit GpuBuffer(const Port& port, int device = 0, fakecuda::Allocator how = fakecuda::Allocator::kMemCreate)
      : bytes(fakecuda::allocate(kBytes, device, how), fakecuda::release),
        mr(ibv_reg_mr(port.pd.get(), bytes.get(), kBytes, kAllRights), ibv_dereg_mr) {}

  ibv_sge sge(size_t offset, uint32_t length) const { return {remote(offset).address, length, mr->lkey}; }
  RemoteBuffer remote(size_t offset = 0) const { return {reinterpret_cast<uintptr_t>(bytes.get()) + offset, mr->rkey}; }

  std::unique_ptr<std::byte, void (*)(std::byte*)> bytes;
  Owned<ibv_mr> mr;
};

class GpuMemory : public SimTest {
 protected:
  GpuMemory() { set("SIMVERBS_GPU", "1"); }
  ~GpuMemory() override { fakecuda::reset(); }

  // Writes `source` as lines that end in a flag, and counts the stores after which a flag shows without its data.
  static size_t earlyFlags(const Port& port, const Buffer& source, size_t offset, size_t line, size_t flag) {
    const GpuBuffer target(port);
    Pair pair(port, port);
    const std::byte* const start = target.bytes.get();
    size_t stores = 0;
    size_t early = 0;
    fakecuda::watchStores([&](const std::byte* stored, size_t) {
      const size_t at = (stored - start) / line * line;
      const std::byte* const seen = fakecuda::view(start) + at;
      ++stores;
      if (at < offset || std::memcmp(seen + line - flag, &source.bytes[at + line - flag], flag) != 0) return;
      early += std::memcmp(seen, &source.bytes[at], line) != 0;
    });
    const ibv_sge range = source.sge(offset, source.bytes.size() - offset);
    EXPECT_EQ(pair.a.run({.list = {range}, .remote = target.remote(offset)}), IBV_WC_SUCCESS);
    fakecuda::reset();
    EXPECT_GE(stores, range.length / 4);
    EXPECT_EQ(std::memcmp(fakecuda::view(start) + offset, &source.bytes[offset], range.length), 0);
    return early;
  }
};

TEST_F(GpuMemory, IsRefusedUnlessAskedFor) {
  set("SIMVERBS_GPU", "0");
  const Port port;
  EXPECT_EQ(GpuBuffer(port).mr, nullptr);
}

TEST_F(GpuMemory, WritesSendsAndReadsReachItWithoutAllocating) {
  const Port port;
  const GpuBuffer first(port);
  const GpuBuffer second(port, 1, fakecuda::Allocator::kMalloc);
  ASSERT_TRUE(first.mr && second.mr);
  constexpr uint32_t kLength = kBytes - 333;
  Buffer source(port, kLength);
  const Buffer result(port, kLength);
  Pair pair(port, port);
  End loopback(port);
  loopback.connect(loopback.address());
  const fakecuda::Counts before = fakecuda::counts();

  EXPECT_EQ(pair.a.run({.list = {source.fill(1).sge()}, .remote = first.remote(123)}), IBV_WC_SUCCESS);
  pair.b.receive(0, {second.sge(5, kLength)});
  EXPECT_EQ(pair.a.run({.opcode = IBV_WR_SEND, .list = {first.sge(123, kLength)}}), IBV_WC_SUCCESS);
  EXPECT_EQ(loopback.run({.opcode = IBV_WR_RDMA_READ, .list = {result.sge()}, .remote = second.remote(5)}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(result.holds(1));
  const std::byte* const seen = fakecuda::view(first.bytes.get());
  EXPECT_EQ(std::count(seen, seen + kBytes, std::byte{0}), kBytes - kLength);
  EXPECT_EQ(fakecuda::counts().allocations, before.allocations);
  EXPECT_EQ(fakecuda::counts().frees, before.frees);
}

TEST_F(GpuMemory, Ll128FlagsFollowTheirData) {
  const Port port;
  Buffer source(port, 600 * 128);
  source.fill(1);
  for (const size_t offset : {0, 64}) EXPECT_EQ(earlyFlags(port, source, offset, 128, 8), 0U) << offset;
}

TEST_F(GpuMemory, LlFlagsFollowTheirData) {
  const Port port;
  Buffer source(port, 4096);
  source.fill(1);
  for (size_t at = 4; at < source.bytes.size(); at += 8) std::memset(&source.bytes[at], 7, 4);
  EXPECT_EQ(earlyFlags(port, source, 0, 8, 4), 0U);
}

}  // namespace
}  // namespace braid::sim
