// Checked puts, gets and signals among the two ranks of a HostPair, and from each to itself.
#pragma once

#include "host_pair.h"
#include "net/rma/group.h"

namespace braid::fabric {

// A group on each rank, with a window for data and one for signals.
class GroupPair {
 public:
  static constexpr rma::WindowId kData = 1;
  static constexpr rma::WindowId kSignals = 2;

  struct Rank {
    MappedPages data;
    MappedPages signals{4096};
    std::optional<rma::Group> group;
    bool isConnected = false;
  };

  GroupPair(HostPair& pair, int nic, size_t dataBytes);
  ~GroupPair() { pair_.alsoVisit = {}; }
  GroupPair(const GroupPair&) = delete;
  GroupPair& operator=(const GroupPair&) = delete;

  // One step of it. From then on the pair's steps serve the groups.
  bool connect();
  void addWindows(int rank, bool dataOnGpu, bool signalsOnGpu = false, bool signalsAreReset = true);
  uint64_t& word(int rank, size_t index) { return reinterpret_cast<uint64_t*>(ranks[rank].signals.data())[index]; }
  rma::Group& operator[](int rank) { return *ranks[rank].group; }

  std::array<Rank, 2> ranks;
  std::function<void(int rank)> afterProgress = [](int /*rank*/) {};

 private:
  HostPair& pair_;
};

// Each stream has a place of its own at both ends. A place is blank while nothing is due in it, so a late write shows,
// and a source is spoilt as soon as that is allowed.
class OneSidedTraffic {
 public:
  OneSidedTraffic(HostPair& pair, std::array<bool, 2> onGpu, int nic);

  bool connect();
  bool isOver() const;
  // Checks the sums, and closes the groups.
  void finish();

 private:
  static constexpr size_t kPlaceBytes = 640 << 10;
  static constexpr size_t kStreams = 6;

  struct Stream {
    size_t index;
    int origin;
    int target;
    bool gets;
    size_t roundsLeft;
    size_t largest;
    // Of the round that is under way.
    std::vector<std::byte> bytes;
    size_t offset = 0;
    rma::Ticket ticket = 0;  // 0 once the source is free
    bool isDue = false;
    bool isChecked = false;
    uint64_t before = 0;
    uint64_t after = 0;
  };

  void visit(int rank);
  void begin(Stream& stream);
  void watch(Stream& stream);
  std::span<std::byte> sourceOf(const Stream& stream);
  std::span<std::byte> placeOf(const Stream& stream);
  void requireBlank(const Stream& stream);

  HostPair& pair_;
  Random& random_;
  const std::array<bool, 2> onGpu_;
  const bool signalsAreReset_ = random_.oneIn(2);
  GroupPair groups_;
  std::array<bool, 2> isRegistered_{};
  std::vector<Stream> streams_;
  std::array<uint64_t, 2> sums_{};
};

}  // namespace braid::fabric
