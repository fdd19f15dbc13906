#pragma once

#include "net/engine.h"
#include "net/rma/link.h"

namespace braid::rma {

// One rank's end of a group: a Link with every rank, this one too. It has no thread, so it also runs in virtual time.
class Group final : public OneSided {
 public:
  // Peers take the devices in turn.
  Group(Engine& engine, std::vector<int> devices, int trafficClass = -1);
  ~Group() { close(); }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  const GroupHandle& handle() const override { return handle_; }
  const Error* connect(std::span<const GroupHandle> handles, int rank, int& missing) noexcept override;
  const Error* addWindow(WindowId id, const WindowMemory& offered) noexcept override;
  void removeWindow(WindowId id) noexcept override;
  Ticket post(int peer, const Operation& operation) noexcept override { return peers_[peer].link->post(operation); }
  PeerStatus progress(int peer) noexcept override;
  PeerStatus status(int peer) noexcept override { return peers_[peer].link->status(); }
  void close() noexcept override;

  int ranks() const { return static_cast<int>(peers_.size()); }
  // Serves all peers, whose copies then go in the same batches.
  void progressAll(const std::function<void(int peer, const PeerStatus&)>& onStatus);
  // These two give up when nothing moves for a second. After the first, no earlier put reads host memory, which may
  // then be freed. The second also lands what has come, and tells the peers.
  void awaitSent();
  void leave();

 private:
  struct Peer {
    int device = 0;
    Engine::ListenerId listener = 0;
    SendComm* out = nullptr;
    RecvComm* in = nullptr;
    std::unique_ptr<Link> link;
  };

  void destroy() noexcept override { delete this; }
  void listen(size_t ranks, int rank);
  void connectWith(int peer, const GroupHandle& handle, int rank);
  bool allDevicesHave(bool Device::*way) const;
  bool usesGpuDirect(const Peer& peer, const WindowMemory& memory) const;
  GpuPath* gpuPathFor(const WindowMemory& memory);
  void flushCopies();
  void awaitLinks(const std::function<bool(Link&)>& isBusy);
  const Error* attempt(const auto& body) noexcept;

  Engine& engine_;
  const ClientId client_;
  const std::vector<int> devices_;
  const int trafficClass_;
  GroupHandle handle_{};
  std::shared_ptr<const Secret> reservation_;

  std::mutex windowsMutex_;
  bool closed_ = false;
  std::optional<Error> lastError_;
  std::optional<MappedPages> buffers_;
  std::unique_ptr<GpuPath> gpu_;
  std::atomic<gpu::WindowCopier*> copier_{nullptr};  // its, for the threads that serve the peers
  std::map<WindowId, WindowMemory> windows_;
  std::vector<Peer> peers_;
};

}  // namespace braid::rma
