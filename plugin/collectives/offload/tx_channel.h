// Puts and signals on their way to one peer. They never block: ask `hasRoom` first.
#pragma once

#include "collectives/offload/packet.h"

namespace braid::offload {

class TxChannel {
 public:
  // A point in what has been given to it.
  struct Mark {
    uint64_t packets = 0;
    uint64_t payloads = 0;
  };

  TxChannel(const Mesh& mesh, const WindowTable& windows, PageAllocator& pages, int rank, int peer)
      : ring_(mesh, mesh.connections(peer).out, pages), windows_(windows), rank_(rank), peer_(peer) {}

  // For a put or an eager message of so many bytes, and three signals.
  bool hasRoom(size_t bytes) const;
  // Throws if it lies outside either window.
  void put(const Put& put);
  void sendEager(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall);
  void signal(uint16_t word, uint64_t value) { append({WireRecord::Kind::kSignal, 0, word, 0, value}); }
  void signalPromptly(uint16_t word, uint64_t value) { append({WireRecord::Kind::kPromptSignal, 0, word, 0, value}); }
  void sendFin() { append({WireRecord::Kind::kFin}); }

  Mark mark() const { return {packets_.queued + (openBytes_ != 0 ? 1 : 0), payloads_.queued}; }
  // Whether all up to the mark has left.
  bool isQuiet(Mark upTo) const { return packets_.done >= upTo.packets && payloads_.done >= upTo.payloads; }
  bool hasPayloads() const { return payloads_.done != payloads_.queued; }

  // True if anything moved.
  bool advance();

 private:
  struct Send {
    OffloadNetwork::Buffer buffer;
    uint64_t afterPackets;  // a payload follows its RTS
    void* request;
  };

  template <size_t Capacity>
  struct Queue {
    Send& operator[](uint64_t number) { return sends[number % Capacity]; }

    std::array<Send, Capacity> sends{};
    uint64_t queued = 0;
    uint64_t posted = 0;
    uint64_t done = 0;
  };

  // Returns where `trailing` bytes go after it.
  std::byte* append(const WireRecord& record, size_t trailing = 0);
  // In as many records as it takes. `recordFor` is given the offset and the size of each part.
  void appendInline(std::span<const std::byte> bytes, const auto& recordFor);
  void seal();
  bool post(auto& queue, size_t mostInFlight);
  bool retire(auto& queue);

  PacketRing ring_;
  const WindowTable& windows_;
  int rank_;
  int peer_;
  Queue<kPackets> packets_;
  Queue<kQueuedPayloads> payloads_;
  size_t openBytes_ = 0;  // of the packet after the queued ones
  size_t openRts_ = 0;
};

}  // namespace braid::offload
