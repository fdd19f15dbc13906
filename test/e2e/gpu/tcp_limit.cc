// Measures what plain TCP streams carry all-to-all over rail0 of the test hosts, which no transport on them can beat.
//
//   hosts 4 max tcp-limit 1:3 4:4
//
// Each argument is a trial: the streams to each peer, and the threads on each host for each direction.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include "common/descriptor.h"

namespace {

using braid::Descriptor;
using namespace std::chrono_literals;

constexpr auto kWarmUp = 150ms;
constexpr auto kTimed = 400ms;
constexpr size_t kBufferBytes = 512 << 10;

int check(int result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

// A socket stays in the namespace that it was made in, so one process can be all the hosts.
Descriptor socketOn(int host) {
  const std::string path = "/run/netns/h" + std::to_string(host + 1);
  const Descriptor space(check(::open(path.c_str(), O_RDONLY), path));
  check(::setns(space.get(), CLONE_NEWNET), "enter " + path);
  Descriptor socket(check(::socket(AF_INET, SOCK_STREAM, 0), "create a socket"));
  constexpr std::string_view kCubic = "cubic";  // where it is not allowed, the system's choice stands
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, kCubic.data(), kCubic.size());
  return socket;
}

struct LimitHost {
  std::vector<Descriptor> sending, receiving;
};

void connect(std::vector<LimitHost>& hosts, int from, int to) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  ::inet_pton(AF_INET, ("10.77.1." + std::to_string(to + 1)).c_str(), &address.sin_addr);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const Descriptor listener = socketOn(to);
  check(::bind(listener.get(), generic, size), "bind to rail0");
  check(::listen(listener.get(), 1), "listen");
  check(::getsockname(listener.get(), generic, &size), "name the listener");
  check(::connect(hosts[from].sending.emplace_back(socketOn(from)).get(), generic, size), "connect");
  hosts[to].receiving.emplace_back(check(::accept(listener.get(), nullptr, nullptr), "accept"));
}

void pump(const std::stop_token& stop, std::vector<pollfd> streams, std::atomic<uint64_t>* received) {
  std::vector<char> buffer(kBufferBytes, 1);
  while (!stop.stop_requested()) {
    if (::poll(streams.data(), streams.size(), 20) <= 0) continue;
    for (const pollfd& stream : streams) {
      if ((stream.revents & POLLOUT) != 0) ::send(stream.fd, buffer.data(), buffer.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if ((stream.revents & POLLIN) != 0) {
        *received += std::max<ssize_t>(0, ::recv(stream.fd, buffer.data(), buffer.size(), MSG_DONTWAIT));
      }
    }
  }
}

// Returns the mean of the bytes that a host sends in a second.
double trial(int hostCount, int streams, size_t threads) {
  std::vector<LimitHost> hosts(hostCount);
  for (int from = 0; from < hostCount; ++from) {
    for (int ahead = 1; ahead < hostCount; ++ahead) {
      for (int stream = 0; stream < streams; ++stream) connect(hosts, from, (from + ahead) % hostCount);
    }
  }
  std::atomic<uint64_t> received = 0;
  std::vector<std::jthread> pumps;
  const auto start = [&](const std::vector<Descriptor>& sockets, short event) {
    std::vector<std::vector<pollfd>> shares(std::min(threads, sockets.size()));
    for (size_t i = 0; i < sockets.size(); ++i) shares[i % shares.size()].push_back({sockets[i].get(), event, 0});
    for (const auto& share : shares) pumps.emplace_back(pump, share, &received);
  };
  for (const LimitHost& host : hosts) start(host.sending, POLLOUT);
  for (const LimitHost& host : hosts) start(host.receiving, POLLIN);

  std::this_thread::sleep_for(kWarmUp);
  const auto began = std::chrono::steady_clock::now();
  received = 0;
  std::this_thread::sleep_for(kTimed);
  const auto bytes = static_cast<double>(received);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
  for (std::jthread& one : pumps) one.request_stop();
  return bytes / took.count() / hostCount;
}

}  // namespace

int main(int argc, char** argv) try {
  const char* variable = std::getenv("HOSTS");
  const std::string_view addresses = variable == nullptr ? "" : variable;
  const std::vector<std::string> trials(argv + 1, argv + argc);
  const std::regex format("[1-9][0-9]{0,2}:[1-9][0-9]{0,2}");
  const auto wellFormed = [&](const std::string& text) { return std::regex_match(text, format); };
  if (!addresses.starts_with("10.77.0.1,") || trials.empty() || !std::ranges::all_of(trials, wellFormed)) {
    std::fputs("usage, under hosts with 2 or more: tcp-limit STREAMS:THREADS...\n", stderr);
    return 2;
  }
  const int hosts = static_cast<int>(std::ranges::count(addresses, ',')) + 1;
  for (const std::string& text : trials) {
    const double speed = trial(hosts, std::stoi(text), std::stoul(text.substr(text.find(':') + 1)));
    std::printf("%s %.0f B/s\n", text.c_str(), speed);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tcp-limit: %s\n", error.what());
  return 1;
}
