// Handles that are not what they should be, and clients that are not peers.
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>

#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

// The layout of a handle, from plugin/net/cm/messages.h.
constexpr size_t kVersionOffset = 6;
constexpr size_t kSecretOffset = 8;
constexpr size_t kSecretBytes = 16;
constexpr size_t kFirstPortOffset = 26;

SUITE_ON(Handshake, allFabrics());

// Connects with a changed copy of a real handle. That must fail, and leave the listener to the real peer.
Log expectRefusal(const HostSpec& spec, const std::function<void(Handle&)>& change) {
  return run(spec, [&] {
    Net net;
    Listener listener(net);
    Handle handle = listener.handle();
    change(handle);
    EXPECT_NE(resultOf([&] { connect(net, handle); }), ncclSuccess);
    EXPECT_FALSE(listener.tryAccept());
    transfer(connectLoop(net, listener), sample());
  });
}

// NCCL's own handles begin with a socket address.
TEST_P(Handshake, AHandleFromAnotherPluginFailsAndSaysSo) {
  const Log log = expectRefusal(first(), [](Handle& handle) {
    const sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    handle = {};
    std::memcpy(handle.bytes.data(), &address, sizeof address);
  });
  EXPECT_TRUE(log.warns({"another", "plugin"}));
}

TEST_P(Handshake, AHandleOfAnotherVersionFailsAndSaysSo) {
  const Log log = expectRefusal(first(), [](Handle& handle) { handle.bytes[kVersionOffset] ^= std::byte{0x40}; });
  EXPECT_TRUE(log.warns({"version"}));
}

TEST_P(Handshake, AWrongSecretIsRefused) {
  for (const size_t byte : {size_t{0}, kSecretBytes - 1}) {
    const Log log = expectRefusal(first(), [=](Handle& handle) { handle.bytes[kSecretOffset + byte] ^= std::byte{1}; });
    EXPECT_TRUE(log.warns({}));
  }
}

TEST_P(Handshake, AHandleIsGoodForOneConnection) {
  run(first(), [] {
    Net net;
    Listener listener(net);
    const Loop loop = connectLoop(net, listener);
    EXPECT_NE(resultOf([&] { connect(net, listener.handle()); }), ncclSuccess);
    transfer(loop, sample());
  });
}

struct Port {
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
};

std::vector<Port> listeningPorts() {
  std::vector<Port> ports;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    int listening = 0;
    socklen_t length = sizeof listening;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &length) != 0 || listening == 0) continue;
    Port port;
    checked(getsockname(fd, port.address(), &port.length), "name a socket");
    if (port.storage.ss_family != AF_UNIX) ports.push_back(port);
  }
  return ports;
}

// The ports that this host's plugin opens, and no others: the process may have inherited some.
std::vector<Port> portsOpenedBy(const std::function<void()>& opening) {
  const std::vector<Port> inherited = listeningPorts();
  opening();
  std::vector<Port> ports = listeningPorts();
  for (const Port& old : inherited) {
    std::erase_if(ports, [&](const Port& port) { return std::memcmp(&port.storage, &old.storage, old.length) == 0; });
  }
  return ports;
}

Descriptor stray(Port port, std::string_view words) {
  Descriptor client(socket(port.storage.ss_family, SOCK_STREAM, 0), "make a socket");
  checked(::connect(client.get(), port.address(), port.length), "reach the plugin's port");
  checked(send(client.get(), words.data(), words.size(), MSG_NOSIGNAL), "write to the plugin's port");
  return client;
}

void waitUntilDropped(const Descriptor& client) {
  waitFor("the plugin to drop a stray client", [&] {
    std::array<char, 256> reply{};
    const ssize_t received = recv(client.get(), reply.data(), reply.size(), MSG_DONTWAIT);
    return received == 0 || (received < 0 && errno != EAGAIN);
  });
}

TEST_P(Handshake, StrayAndSilentClientsDoNotDelayThePeer) {
  run(first(), [] {
    std::optional<Net> net;
    std::optional<Listener> listener;
    const std::vector<Port> ports = portsOpenedBy([&] { listener.emplace(net.emplace()); });
    ASSERT_FALSE(ports.empty());
    std::vector<Descriptor> silent;
    std::vector<Descriptor> talkative;
    for (const Port& port : ports) {
      for (int i = 0; i < 10; ++i) silent.push_back(stray(port, ""));
      silent.push_back(stray(port, "B"));
      stray(port, "");  // a health check, which hangs up at once
      talkative.push_back(
          stray(port, "GET /healthz HTTP/1.1\r\nHost: braid\r\nUser-Agent: " + std::string(200, 'k') + "\r\n\r\n"));
      talkative.push_back(stray(port, std::string(4096, '\xff')));
      talkative.push_back(stray(port, std::string(4096, '\0')));
    }
    keepPolling([&] { ASSERT_FALSE(listener->tryAccept()); });
    transfer(connectLoop(*net, *listener), sample());
    for (const Descriptor& client : talkative) waitUntilDropped(client);
  });
}

TEST(SilentClient, IsDroppedInTheEnd) {
  run(tcpHost(), [] {
    std::optional<Net> net;
    std::optional<Listener> listener;
    waitUntilDropped(stray(portsOpenedBy([&] { listener.emplace(net.emplace()); }).at(0), ""));
    EXPECT_FALSE(listener->tryAccept());
  });
}

// A port whose backlog is full loses connection attempts without a word, as a firewall does.
TEST(SilentServer, MakesConnectGiveUpAtItsTimeout) {
  run(tcpHost({{"BRAID_CONNECT_TIMEOUT_MS", "200"}, {"NCCL_SOCKET_FAMILY", "AF_INET"}}), [] {
    const Descriptor server(socket(AF_INET, SOCK_STREAM, 0), "make a socket");
    Port port;
    auto* address = new (&port.storage) sockaddr_in{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    checked(bind(server.get(), port.address(), sizeof *address), "bind a socket");
    checked(listen(server.get(), 0), "listen");
    checked(getsockname(server.get(), port.address(), &port.length), "name a socket");
    const Descriptor backlog = stray(port, "");

    Net net;
    Handle handle = Listener(net).handle();
    const uint16_t number = htole16(ntohs(address->sin_port));
    std::memcpy(&handle.bytes[kFirstPortOffset], &number, sizeof number);
    EXPECT_EQ(resultOf([&] { connect(net, handle); }), ncclRemoteError);
    EXPECT_TRUE(host::log().warns({"127.0.0.1", "NCCL_SOCKET_IFNAME"}));
  });
}

}  // namespace
}  // namespace braid::contract
