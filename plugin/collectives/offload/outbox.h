// Puts and signals on their way to one peer. They never block: ask `hasRoom` first.
#pragma once

#include "collectives/offload/parcel.h"

namespace braid::offload {

class Outbox {
 public:
  // A point in what has been given to it.
  struct Mark {
    uint64_t parcels = 0;
    uint64_t payloads = 0;
  };

  Outbox(const Mesh& mesh, const Windows& windows, Pages& pages, int rank, int peer)
      : line_(mesh, mesh.connections(peer).out, pages), windows_(windows), rank_(rank), peer_(peer) {}

  // For a put or an eager message of so many bytes, and three signals.
  bool hasRoom(size_t bytes) const;
  // Throws if it lies outside either window.
  void put(const Put& put);
  void sendEager(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall);
  void signal(uint16_t word, uint64_t value) { append({Record::Kind::kSignal, 0, word, 0, value}); }
  void signalPromptly(uint16_t word, uint64_t value) { append({Record::Kind::kPromptSignal, 0, word, 0, value}); }
  void sayGoodbye() { append({Record::Kind::kGoodbye}); }

  Mark mark() const { return {parcels_.queued + (openBytes_ != 0 ? 1 : 0), payloads_.queued}; }
  // Whether all up to the mark has left.
  bool isQuiet(Mark upTo) const { return parcels_.done >= upTo.parcels && payloads_.done >= upTo.payloads; }
  bool hasPayloads() const { return payloads_.done != payloads_.queued; }

  // True if anything moved.
  bool advance();

 private:
  struct Send {
    Network::Buffer buffer;
    uint64_t afterParcels;  // a payload follows its notice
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
  std::byte* append(const Record& record, size_t trailing = 0);
  // In as many records as it takes. `recordFor` is given the offset and the size of each part.
  void appendInline(std::span<const std::byte> bytes, const auto& recordFor);
  void seal();
  bool post(auto& queue, size_t mostInFlight);
  bool retire(auto& queue);

  Line line_;
  const Windows& windows_;
  int rank_;
  int peer_;
  Queue<kParcels> parcels_;
  Queue<kQueuedPayloads> payloads_;
  size_t openBytes_ = 0;  // of the parcel after the queued ones
  size_t openNotices_ = 0;
};

}  // namespace braid::offload
