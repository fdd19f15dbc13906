// The thread that makes all copies, a chunk at a time and for each connection in turn.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "common/clock.h"
#include "common/cuda/context.h"
#include "common/error.h"
#include "net/staging/pipe.h"
#include "net/staging/staging.h"

namespace braid::gpu {

// For a copy only the thread calls CUDA, and never under a lock, so nobody else is held up when CUDA blocks.
class Copier : public std::enable_shared_from_this<Copier> {
 public:
  struct Station;

  struct PrivatePipe {
    PrivatePipe(const Driver& driver, std::shared_ptr<PrivateContext> own, int ordinal)
        : context(std::move(own)), pipe(driver, {context->get(), ordinal}) {}

    std::shared_ptr<PrivateContext> context;
    Pipe pipe;
  };

  struct Job {
    Station* station;
    bool upload;
    std::byte* device;
    std::byte* host;
    size_t size;
    Copies::Ticket ticket;
    size_t begun = 0;  // bytes
  };

  // One connection's copies. The atomics are for anyone to read.
  class Backlog {
   public:
    std::atomic<Copies::Ticket> finished = 0;
    std::atomic<Time> moved;           // when it last made progress, or stopped being idle
    std::atomic<bool> failed = false;  // or abandoned

   private:
    friend Copier;

    std::deque<Job> jobs_;
    size_t inFlight_ = 0;
    Job latest_{};
    const PrivatePipe* latestPipe_ = nullptr;
    Time latestBegan_;
    std::optional<Error> error_;

    std::mutex bounceMutex_;  // held while the thread touches a bounce buffer
  };

  struct Piece {
    std::shared_ptr<Backlog> backlog;
    Job job;  // as it was before this piece
    size_t size;
    std::shared_ptr<PrivatePipe> privatePipe;

    Pipe& pipe() const;
  };

  // One owner's pipes, and the pieces that are in their chunks.
  //
  // In the program's context, anything that waits for NCCL's kernel may hold copies up: a pageable copy, cudaFree, a
  // module load, or kernels in the same hardware queue. So copies take the private pipe while anyone holds that.
  struct Station {
    Station(const Driver& cuda, Owner whose) : driver(cuda), owner(whose), prepared(driver, owner) {}

    // As in BounceBuffer.
    void requireIsolable() const;
    std::shared_ptr<PrivatePipe> isolate(bool essential);
    std::shared_ptr<PrivatePipe> privatePipe();
    // Why isolate() has last returned null.
    std::string whyNotIsolated();

    const Driver driver;
    const Owner owner;
    Pipe prepared;  // in the program's context
    std::array<Piece, Pipe::kChunks> pieces;
    size_t begun = 0;
    size_t ended = 0;

   private:
    std::mutex makingMutex_;
    std::shared_ptr<PrivateContext> pipeless_;  // it stays, since destroying it may wait for NCCL's kernel
    std::mutex mutex_;
    std::weak_ptr<PrivatePipe> privatePipe_;
    std::string whyNotIsolated_;
  };

  // The thread keeps the copier alive until close() has been called and CUDA lets it go.
  static std::shared_ptr<Copier> open();

  // Makes one if this owner is new. It lasts as long as the copier. For one thread at a time.
  Station& stationFor(const Driver& driver, Owner owner);

  void submit(const std::shared_ptr<Backlog>& backlog, const Job& job);
  // Drops what has not begun. The first error is kept.
  void fail(Backlog& backlog, const Error& error);
  Error errorOf(Backlog& backlog);
  // Final. The backlog's bounce buffers are never touched after this.
  void abandon(Backlog& backlog);
  // Waits for its copies that have begun. However many are stuck, all callers together wait no longer than `patience`.
  void settle(const Backlog& backlog, Duration patience);

 private:
  void close();
  void startOnce();
  void drop(Backlog& backlog);

  void run();
  bool beginPiece();
  std::optional<Piece> takePiece();
  bool endPiece(Station& station);
  static bool copyUnlessFailed(Backlog& backlog, std::byte* to, const std::byte* from, size_t size);
  bool rest(Duration quiet);

  std::list<Station> stations_;  // the thread touches the list only once it is closing

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::list<std::shared_ptr<Backlog>> turns_;  // those with jobs
  std::optional<Time> settlingSince_;          // with no copy ending
  bool submitted_ = false;
  bool closing_ = false;
  bool closed_ = false;
  std::thread thread_;

  std::vector<Station*> busy_;  // the thread's own
};

}  // namespace braid::gpu
