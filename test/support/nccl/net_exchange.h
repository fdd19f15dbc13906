// Moves a stand-in NCCL's data between processes, through the net plugin that NCCL_NET_PLUGIN names by its path. The
// ranks pass their handles in files of the working directory.
#pragma once

#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include "common/net_client.h"
#include "common/text.h"
#include "fakecuda_streams.h"

namespace fakenccl {

class NetExchange {
 public:
  struct Transfer {
    bool sends;
    void* data;
    size_t bytes;
    int peer;
    void* region = nullptr;
    void* request = nullptr;
    int done = 0;
  };

  NetExchange(const std::string& plugin, const std::string& job, int rank, int ranks) : net_(plugin), peers_(ranks) {
    require(net_.init());
    for (int peer = 0; peer < ranks; ++peer) {
      Handle handle{};
      require(net_.listen(0, handle.data(), &peers_[peer].listener));
      const std::string name = braid::text("{}-{}-to-{}", job, peer, rank);
      std::ofstream(name + ".draft").write(handle.data(), NCCL_NET_HANDLE_MAXSIZE);
      std::filesystem::rename(name + ".draft", name);
    }
    for (int peer = 0; peer < ranks; ++peer) {
      const std::string name = braid::text("{}-{}-to-{}", job, rank, peer);
      while (!std::ifstream(name).read(peers_[peer].handle.data(), NCCL_NET_HANDLE_MAXSIZE)) pause();
      std::filesystem::remove(name);
    }
    for (bool connected = false; !connected; pause()) {
      connected = true;
      for (Peer& peer : peers_) {
        if (peer.sender == nullptr) require(net_.connect(0, peer.handle.data(), &peer.sender));
        if (peer.receiver == nullptr) require(net_.accept(peer.listener, &peer.receiver));
        connected &= peer.sender != nullptr && peer.receiver != nullptr;
      }
    }
  }

  // At most one each way for each peer.
  void run(std::vector<Transfer> transfers) {
    for (Transfer& one : transfers) require(net_.regMr(commOf(one), one.data, one.bytes, NCCL_PTR_HOST, &one.region));
    for (size_t left = transfers.size(); left != 0; pause()) {
      for (Transfer& one : transfers) left -= one.done == 0 && advance(one) ? 1 : 0;
    }
    for (Transfer& one : transfers) require(net_.deregMr(commOf(one), one.region));
  }

 private:
  using Handle = std::array<char, NCCL_NET_HANDLE_MAXSIZE>;

  struct Peer {
    Handle handle{};
    void* listener = nullptr;
    void* sender = nullptr;
    void* receiver = nullptr;
  };

  static void require(ncclResult_t result) { fakecuda::require(result == ncclSuccess, "the net plugin failed"); }
  static void pause() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }
  void* commOf(const Transfer& one) const { return one.sends ? peers_[one.peer].sender : peers_[one.peer].receiver; }

  bool advance(Transfer& one) {
    int tag = 0;
    if (one.request != nullptr) {
      require(net_.test(one.request, &one.done, nullptr));
    } else if (one.sends) {
      require(net_.isend(commOf(one), one.data, one.bytes, tag, one.region, &one.request));
    } else {
      require(net_.irecv(commOf(one), 1, &one.data, &one.bytes, &tag, &one.region, &one.request));
    }
    return one.done != 0;
  }

  braid::driver::NetClient net_;
  std::vector<Peer> peers_;
};

}  // namespace fakenccl
