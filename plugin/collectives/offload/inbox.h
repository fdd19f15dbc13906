// Carries out one peer's puts and signals, and holds its eager messages until they are asked for.
//
// No NIC writes a signal. This stores it, after the connection has reported every earlier payload whole, however that
// was sliced, replayed or staged, and after a flush if it went to a GPU.
#pragma once

#include <deque>

#include "collectives/offload/parcel.h"

namespace braid::offload {

class Inbox {
 public:
  struct Eager {
    std::vector<std::byte> bytes;
    uint64_t passesBefore = 0;
    bool endsCall = false;
  };

  // `words` are the peer's signals.
  Inbox(const Mesh& mesh, const Windows& windows, Pages& pages, uint64_t* words, int rank, int peer)
      : line_(mesh, mesh.connections(peer).in, pages), windows_(windows), words_(words), rank_(rank), peer_(peer) {}

  // So many of the peer's calls may leave their eager messages here before it is held up: twice the 8 messages that
  // NCCL buffers, on which programs count. It counts calls, since a sender may receive nothing until it has sent all.
  static constexpr size_t kCallsHeld = 16;

  // True if anything moved.
  bool advance(size_t mostCallsHeld = kCallsHeld);

  uint64_t word(size_t index) const { return words_[index]; }
  const Eager* nextEager() const { return eager_.empty() ? nullptr : &eager_.front(); }
  void popEager();
  bool hasPayloads() const { return payloadsInFlight_ != 0; }
  // It has said goodbye, and all that it sent has landed.
  bool peerHasLeft() const { return peerHasLeft_; }

 private:
  // A payload, or what waits behind one.
  struct Arrival {
    Record record;
    Network::Buffer buffer;
    bool onGpu;
    bool isFlushing;
    void* request;
  };

  bool readParcel();
  // Returns the bytes that it takes in its parcel.
  size_t obey(std::span<const std::byte> rest);
  void collectEager(const Record& record, std::span<const std::byte> rest);
  void postParcels();
  bool postPayloads();
  bool land();
  bool hasLanded(Arrival& arrival);
  Arrival& arrival(uint64_t number) { return arrivals_[number % arrivals_.size()]; }

  Line line_;
  const Windows& windows_;
  uint64_t* words_;
  int rank_;
  int peer_;

  std::array<void*, kParcels> parcelRequests_{};
  uint64_t parcelsPosted_ = 0;
  uint64_t parcelsRead_ = 0;
  std::optional<std::span<const std::byte>> unread_;  // of the oldest parcel, once it is here

  std::deque<Eager> eager_;
  std::vector<std::byte> partialEager_;
  size_t callsHeld_ = 0;

  std::array<Arrival, kUnlandedRecords> arrivals_{};
  uint64_t noticed_ = 0;
  uint64_t posted_ = 0;
  uint64_t landed_ = 0;
  size_t payloadsInFlight_ = 0;
  bool heardGoodbye_ = false;
  bool peerHasLeft_ = false;
};

}  // namespace braid::offload
