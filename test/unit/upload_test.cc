#include "net/staging/upload.h"

#include <gmock/gmock.h>

#include <vector>

namespace braid::gpu {
namespace {

std::vector<cu::PitchedCopy> copies;

// Kernels poll the words of a put, and clear each as it comes.
TEST(Upload, WritesEachByteOnceAndEachWordWhole) {
  Driver driver{};
  driver.copyPitched = [](const cu::PitchedCopy* copy, cu::Stream) -> cu::Result {
    copies.push_back(*copy);
    return cu::kSuccess;
  };
  for (size_t size = 2; size < 200; ++size) {
    const std::vector<std::byte> host(size);
    std::vector<std::byte> device(size);
    copies.clear();
    ASSERT_EQ(uploadByCopyEngine(driver, nullptr, device.data(), host), cu::kSuccess);
    std::vector<int> writes(size);
    for (const cu::PitchedCopy& copy : copies) {
      const size_t offset = copy.target.device - cu::addressOf(device.data());
      EXPECT_EQ(copy.source.host, host.data() + offset);
      EXPECT_GE(copy.height, 2U) << size;
      for (const size_t word : {4, 8})
        EXPECT_TRUE(size % word != 0 || size == word || copy.widthBytes % word == 0) << size;
      for (size_t byte = 0; byte < copy.height * copy.widthBytes; ++byte) ++writes.at(offset + byte);
    }
    EXPECT_THAT(writes, testing::Each(1)) << size;
  }
}

}  // namespace
}  // namespace braid::gpu
