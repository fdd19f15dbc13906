// Carries out one peer's puts and signals, and holds its eager messages until they are asked for.
//
// No NIC writes a signal. This stores it, after the connection has reported every earlier payload whole, however that
// was sliced, replayed or staged, and after a flush if it went to a GPU.
#pragma once

#include <deque>

#include "collectives/offload/packet.h"

namespace braid::offload {

class RxChannel {
 public:
  struct Eager {
    std::vector<std::byte> bytes;
    uint64_t passesBefore = 0;
    bool endsCall = false;
  };

  // `words` are the peer's signals.
  RxChannel(const Mesh& mesh, const WindowTable& windows, PageAllocator& pages, uint64_t* words, int rank, int peer)
      : ring_(mesh, mesh.connections(peer).in, pages), windows_(windows), words_(words), rank_(rank), peer_(peer) {}

  // So many of the peer's calls may leave their eager messages here before it is held up: twice the 8 messages that
  // NCCL buffers, on which programs count. It counts calls, since a sender may receive nothing until it has sent all.
  static constexpr size_t kCallsHeld = 16;

  // True if anything moved.
  bool advance(size_t mostCallsHeld = kCallsHeld);

  uint64_t word(size_t index) const { return words_[index]; }
  const Eager* nextEager() const { return eager_.empty() ? nullptr : &eager_.front(); }
  void popEager();
  bool hasPayloads() const { return payloadsInFlight_ != 0; }
  // It has sent FIN, and all that it sent has landed.
  bool peerHasLeft() const { return peerHasLeft_; }

 private:
  // A payload, or what waits behind one.
  struct Arrival {
    WireRecord record;
    OffloadNetwork::Buffer buffer;
    bool onGpu;
    bool isFlushing;
    void* request;
  };

  bool readPacket();
  // Returns the bytes that it takes in its packet.
  size_t execute(std::span<const std::byte> rest);
  void collectEager(const WireRecord& record, std::span<const std::byte> rest);
  void postPackets();
  bool postPayloads();
  bool land();
  bool hasLanded(Arrival& arrival);
  Arrival& arrival(uint64_t number) { return arrivals_[number % arrivals_.size()]; }

  PacketRing ring_;
  const WindowTable& windows_;
  uint64_t* words_;
  int rank_;
  int peer_;

  std::array<void*, kPackets> packetRequests_{};
  uint64_t packetsPosted_ = 0;
  uint64_t packetsRead_ = 0;
  std::optional<std::span<const std::byte>> unread_;  // of the oldest packet, once it is here

  std::deque<Eager> eager_;
  std::vector<std::byte> partialEager_;
  size_t callsHeld_ = 0;

  std::array<Arrival, kUnlandedRecords> arrivals_{};
  uint64_t announced_ = 0;
  uint64_t posted_ = 0;
  uint64_t landed_ = 0;
  size_t payloadsInFlight_ = 0;
  bool receivedFin_ = false;
  bool peerHasLeft_ = false;
};

}  // namespace braid::offload
