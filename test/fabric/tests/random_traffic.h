// Random traffic with real payload, which a correct plugin always finishes.
//
// Each exchange is a receive of a few buffers and the sends that fill it. Either end may hold its part back until it
// has finished an earlier exchange on any other link, as NCCL's batches do. So the earliest unfinished exchange can
// always run, unless the plugin makes it wait for a later one.
#pragma once

#include <deque>

#include "cluster.h"

namespace braid::fabric {

class RandomTraffic {
 public:
  RandomTraffic(Cluster& cluster, Random& random);

  bool finished() const { return unfinished_ == 0; }
  // Posts and tests a little, in a random order. Throws on a wrong size or byte.
  void visit(int rank);
  // Throws if anything was written outside a message, or after its receive had completed.
  void requireNoStrayWrite() const;
  std::string describeWaits() const;

 private:
  struct Message {
    int tag;
    std::span<const std::byte> content;
    size_t offset = 0;  // in its end's buffer
    size_t room = 0;    // a receive's may be longer than the message
  };

  // One end's part in an exchange.
  struct Part {
    std::vector<Message> messages;
    const Part* after = nullptr;
    Nanoseconds hesitation{};  // once it is free to start
    Nanoseconds due{};
    size_t filled = 0;  // these two count messages
    size_t posted = 0;
    std::vector<void*> requests;
    size_t tested = 0;
    bool done = false;
  };

  struct End {
    int rank;
    int peer;
    bool sends;
    void* connection;
    size_t window;
    size_t bufferBytes;
    std::unique_ptr<std::byte[]> buffer;
    void* memory = nullptr;
    std::deque<Part> parts;
    size_t started = 0;
    size_t done = 0;
  };

  void connect();
  size_t drawSize();
  // Returns its bytes.
  size_t addExchange(End& sender, End& receiver);
  void addPart(End& end, std::vector<Message> messages);
  void post(End& end);
  void test(End& end);

  Cluster& cluster_;
  Random& random_;
  std::deque<End> ends_;  // each sender, then its receiver
  std::vector<std::vector<End*>> endsByRank_;
  std::vector<std::vector<const Part*>> partsByRank_;
  size_t unfinished_ = 0;
};

}  // namespace braid::fabric
