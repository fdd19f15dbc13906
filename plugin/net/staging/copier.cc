#include "net/staging/copier.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/system.h"

namespace braid::gpu {
namespace {

// How long anyone waits for CUDA while tearing down.
constexpr Duration kGrace = std::chrono::seconds(1);
// A healthy copy ends well within this. After it the thread naps between looks.
constexpr Duration kEagerPolling = std::chrono::microseconds(500);
constexpr Duration kLongestNap = std::chrono::milliseconds(2);

constexpr size_t kContextBytes = size_t{600} << 20;
// The program may need what is free, so a job that could simply wait takes a context only out of this much.
constexpr size_t kAmpleBytes = size_t{2} << 30;

Time steadyNow() { return SteadyClock().now(); }

}  // namespace

std::shared_ptr<Copier> Copier::open() {
  const auto copier = std::make_shared<Copier>();
  return {copier.get(), [kept = copier](Copier*) mutable { std::exchange(kept, nullptr)->close(); }};
}

void Copier::close() {
  std::unique_lock lock(mutex_);
  if (stations_.empty()) return;
  closing_ = true;
  try {
    startOnce();  // freeing pinned memory waits for the device
  } catch (const std::exception&) {
    // With no thread to spare, leaking is better than a wait with no bound.
    new std::list<Station>(std::move(stations_));
    return;
  }
  work_.notify_one();
  const bool closed = progress_.wait_for(lock, kGrace, [&] { return closed_; });
  lock.unlock();
  closed ? thread_.join() : thread_.detach();
}

void Copier::startOnce() {
  if (!thread_.joinable()) thread_ = startThread("braid-gpu", [self = shared_from_this()] { self->run(); });
}

Copier::Station& Copier::stationFor(const Driver& driver, Owner owner) {
  const auto found = std::ranges::find(stations_, owner, &Station::owner);
  if (found != stations_.end()) return *found;
  return stations_.emplace_back(driver, owner);
}

Pipe& Copier::Piece::pipe() const { return privatePipe ? privatePipe->pipe : job.station->prepared; }

// Copies of a context's memory wait for that context's work, whichever context makes them.
void Copier::Station::requireIsolable() const {
  if (owner.context != nullptr)
    throw Error(Fault::kUsage,
                "a CUDA context for the copies needs NCCL_CUMEM_ENABLE=1, and no registered buffer from cudaMalloc");
}

std::shared_ptr<Copier::PrivatePipe> Copier::Station::isolate(bool essential) {
  const std::lock_guard making(makingMutex_);
  std::shared_ptr<PrivatePipe> pipe = privatePipe();
  try {
    requireIsolable();
    if (pipe) return pipe;
    if (const size_t wanted = essential ? kContextBytes : kAmpleBytes; !pipeless_ && prepared.freeBytes() < wanted)
      throw Error(Fault::kSystem, "a CUDA context for the copies needs {} MiB of free GPU memory", wanted >> 20);
    if (!pipeless_) pipeless_ = std::make_shared<PrivateContext>(driver, owner.ordinal);
    pipe = std::make_shared<PrivatePipe>(driver, pipeless_, owner.ordinal);
    pipeless_.reset();
  } catch (const Error& error) {
    if (!essential) throw;
    const std::lock_guard lock(mutex_);
    whyNotIsolated_ = error.what();
  }
  const std::lock_guard lock(mutex_);
  privatePipe_ = pipe;
  return pipe;
}

std::shared_ptr<Copier::PrivatePipe> Copier::Station::privatePipe() {
  const std::lock_guard lock(mutex_);
  return privatePipe_.lock();
}

std::string Copier::Station::whyNotIsolated() {
  const std::lock_guard lock(mutex_);
  return privatePipe_.expired() ? whyNotIsolated_ : "";
}

void Copier::submit(const std::shared_ptr<Backlog>& backlog, const Job& job) {
  {
    const std::lock_guard lock(mutex_);
    if (backlog->failed) return;
    startOnce();
    backlog->jobs_.push_back(job);
    if (backlog->jobs_.size() == 1) {
      turns_.push_back(backlog);
      if (backlog->inFlight_ == 0) backlog->moved = steadyNow();
    }
    submitted_ = true;
  }
  work_.notify_one();
}

void Copier::drop(Backlog& backlog) {
  if (backlog.jobs_.empty()) return;
  backlog.jobs_.clear();
  turns_.remove_if([&](const auto& waiting) { return waiting.get() == &backlog; });
}

void Copier::fail(Backlog& backlog, const Error& error) {
  const std::lock_guard lock(mutex_);
  if (!backlog.error_) backlog.error_ = error;
  backlog.failed = true;
  drop(backlog);
}

Error Copier::errorOf(Backlog& backlog) {
  const std::lock_guard lock(mutex_);
  return backlog.error_.value_or(Error(Fault::kSystem, "a copy failed"));
}

void Copier::abandon(Backlog& backlog) {
  {
    std::unique_lock lock(mutex_);
    drop(backlog);
    // Counted from the copy's start, so that many stuck connections don't add their waits up.
    progress_.wait_until(lock, backlog.latestBegan_ + kGrace, [&] { return backlog.inFlight_ == 0; });
  }
  const std::lock_guard lock(backlog.bounceMutex_);
  backlog.failed = true;
}

void Copier::settle(const Backlog& backlog, Duration patience) {
  std::unique_lock lock(mutex_);
  if (backlog.inFlight_ == 0) return;
  settlingSince_ = settlingSince_.value_or(steadyNow());
  progress_.wait_until(lock, *settlingSince_ + patience, [&] { return backlog.inFlight_ == 0; });
}

void Copier::run() {
  for (Time active = steadyNow();;) {
    bool moved = beginPiece();
    for (Station* station : busy_) moved |= endPiece(*station);
    std::erase_if(busy_, [](const Station* station) { return station->begun == station->ended; });
    if (moved) {
      active = steadyNow();
    } else if (!rest(steadyNow() - active)) {
      break;
    }
  }
  stations_.clear();
  const std::lock_guard lock(mutex_);
  closed_ = true;
  progress_.notify_all();
}

// False when it is time to leave.
bool Copier::rest(Duration quiet) {
  if (!busy_.empty() && quiet < kEagerPolling) {
    std::this_thread::yield();
    return true;
  }
  std::unique_lock lock(mutex_);
  if (!busy_.empty()) {
    work_.wait_for(lock, std::min(quiet / 4, kLongestNap), [&] { return submitted_; });
    return true;
  }
  work_.wait(lock, [&] { return !turns_.empty() || closing_; });
  return !closing_;
}

std::optional<Copier::Piece> Copier::takePiece() {
  std::shared_ptr<PrivatePipe> pipe;
  const std::lock_guard lock(mutex_);
  submitted_ = false;
  const auto turn = std::ranges::find_if(turns_, [&](const auto& backlog) {
    const Job& next = backlog->jobs_.front();
    pipe = next.station->privatePipe();
    // Only pieces that go the same way through the same pipe keep their order.
    const bool follows = next.station == backlog->latest_.station && next.upload == backlog->latest_.upload &&
                         pipe.get() == backlog->latestPipe_;
    return next.station->begun - next.station->ended < Pipe::kChunks && (follows || backlog->inFlight_ == 0);
  });
  if (turn == turns_.end()) return std::nullopt;

  Backlog& backlog = **turn;
  Job& job = backlog.jobs_.front();
  Piece piece{*turn, job, std::min(job.size - job.begun, Pipe::kChunkBytes), pipe};
  backlog.latest_ = job;
  backlog.latestPipe_ = pipe.get();
  backlog.latestBegan_ = steadyNow();
  ++backlog.inFlight_;
  job.begun += piece.size;
  if (job.begun == job.size) backlog.jobs_.pop_front();
  if (backlog.jobs_.empty()) {
    turns_.erase(turn);
  } else {
    turns_.splice(turns_.end(), turns_, turn);
  }
  return piece;
}

bool Copier::copyUnlessFailed(Backlog& backlog, std::byte* to, const std::byte* from, size_t size) {
  const std::lock_guard lock(backlog.bounceMutex_);
  if (backlog.failed) return false;
  std::memcpy(to, from, size);
  return true;
}

bool Copier::beginPiece() {
  std::optional<Piece> taken = takePiece();
  if (!taken) return false;
  Station& station = *taken->job.station;
  if (station.begun == station.ended) busy_.push_back(&station);
  const size_t index = station.begun++ % Pipe::kChunks;
  const auto& [backlog, job, size, held] = station.pieces[index] = std::move(*taken);
  Pipe& pipe = station.pieces[index].pipe();
  std::byte* chunk = pipe.chunk(index);
  try {
    if (size > 0 && !job.upload) {
      pipe.download(index, job.device + job.begun, size);
    } else if (size > 0 && copyUnlessFailed(*backlog, chunk, job.host + job.begun, size)) {
      pipe.upload(index, job.device + job.begun, size, stripesBeforeFlags({chunk, size}, job.size));
    }
  } catch (const std::exception& caught) {
    fail(*backlog, Error::from(caught));
  }
  pipe.mark(index);
  return true;
}

bool Copier::endPiece(Station& station) {
  const size_t index = station.ended % Pipe::kChunks;
  auto& [backlog, job, size, held] = station.pieces[index];
  Pipe& pipe = station.pieces[index].pipe();
  try {
    if (!pipe.reached(index)) return false;
    if (!job.upload) copyUnlessFailed(*backlog, job.host + job.begun, pipe.chunk(index), size);
    if (!backlog->failed && job.begun + size == job.size) backlog->finished = job.ticket;
  } catch (const std::exception& caught) {
    fail(*backlog, Error::from(caught));
  }
  ++station.ended;
  held.reset();
  const std::shared_ptr<Backlog> ended = std::move(backlog);
  const std::lock_guard lock(mutex_);
  ended->moved = steadyNow();
  settlingSince_.reset();
  if (--ended->inFlight_ == 0) progress_.notify_all();
  return true;
}

}  // namespace braid::gpu
