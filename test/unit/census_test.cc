#include "common/topology/census.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <memory>
#include <vector>

#include "common/text.h"

namespace braid {
namespace {

TEST(Census, CountsProcessesUntilTheyEnd) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  const std::string path = text("/proc/self/fd/{}", ::fileno(file.get()));
  const Census census(1, path.c_str());
  EXPECT_EQ(census.count(), 1);

  std::array<int, 2> ready{};
  ASSERT_EQ(::pipe(ready.data()), 0);
  const Descriptor reader(ready[0]);
  const Descriptor writer(ready[1]);
  std::vector<pid_t> others;
  for (char byte = 0; others.size() < 7;) {
    const pid_t child = ::fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      const Census theirs(1, path.c_str());
      if (::write(writer.get(), &byte, 1) == 1) ::sleep(60);
      ::_exit(0);
    }
    others.push_back(child);
    ASSERT_EQ(::read(reader.get(), &byte, 1), 1);
  }
  EXPECT_EQ(Census(2, path.c_str()).count(), 1);
  for (int left = 8; const pid_t other : others) {
    EXPECT_EQ(census.count(), left--);
    ::kill(other, SIGKILL);
    ::waitpid(other, nullptr, 0);
  }
  EXPECT_EQ(census.count(), 1);
}

TEST(Census, CountsOneWhereTheKernelCannotTell) { EXPECT_EQ(Census(1, "/nowhere").count(), 1); }

}  // namespace
}  // namespace braid
