#include "common/background_writer.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <future>

#include "common/descriptor.h"
#include "common/error.h"

namespace braid::test {
namespace {

constexpr auto kPatience = std::chrono::seconds(20);

TEST(BackgroundWriter, SurvivesAPipeThatNobodyReads) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  ::close(ends[0]);
  const Descriptor pipe(ends[1]);
  const auto writer = std::make_shared<BackgroundWriter>("test", [&](std::string_view text) {
    if (::write(pipe.get(), text.data(), text.size()) < 0) throwErrno("write");
  });
  writer->append("a line");
  writer->flush(kPatience);
  EXPECT_THAT(writer->takeError(), testing::HasSubstr("Broken pipe"));
}

TEST(BackgroundWriter, NeverWaitsForABlockedWriteAndKeepsOnlySoMuch) {
  std::promise<void> unblock;
  size_t written = 0;
  const auto writer =
      std::make_shared<BackgroundWriter>("test", [&, blocked = unblock.get_future().share()](std::string_view text) {
        blocked.wait();
        written += text.size();
      });
  const std::string block(BackgroundWriter::kMostQueuedBytes, 'x');
  EXPECT_TRUE(writer->append(block));
  for (int i = 0; i < 10; ++i) EXPECT_FALSE(writer->append(block));
  unblock.set_value();
  writer->flush(kPatience);
  EXPECT_THAT(written, testing::AnyOf(block.size(), 2 * block.size()));
}

}  // namespace
}  // namespace braid::test
