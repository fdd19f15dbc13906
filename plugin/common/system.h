// Small services of the operating system.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <thread>

namespace braid {

// The trimmed first line of a file such as sysfs has, if it is readable.
std::optional<std::string> readLine(const std::string& path);

// The path with all links resolved; empty if it doesn't exist.
std::string resolvePath(const std::string& path);

std::string hostName();

void fillRandom(std::span<std::byte> bytes);

// The thread blocks all signals, which belong to the host program.
std::thread startThread(const char* name, std::function<void()> body);
// Detached from birth, so that an exit at any moment leaves nothing to join.
void startDetachedThread(const char* name, std::function<void()> body);

}  // namespace braid
