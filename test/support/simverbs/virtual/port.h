#pragma once

#include "virtual/world.h"

namespace braid::sim {

// The buffer that a switch's ports share.
struct Switch {
  uint64_t hashSeed = 0;
  int64_t freeBytes = 0;  // below 0, pauses are using their headroom
};

// One direction of a link, with the queue before it.
class Port {
 public:
  // At a switch; or at a NIC, which is asked for a frame whenever the queue is empty; or at neither.
  Port(World& world, Switch* owner, Adapter* adapter = nullptr);

  double bitsPerSecond() const { return bitsPerSecond_; }
  void setRate(double bitsPerSecond);
  bool isPaused() const { return paused_; }
  // Stops the port, whatever PFC says.
  void setStalled(bool stalled);
  uint64_t bytesCarried() const { return bytesCarried_; }
  uint64_t takePeakBytes() { return std::exchange(peakBytes_, queuedBytes_); }

  void enqueue(Frame& frame);
  // Has the port look for work once it is free.
  void wake();

 private:
  friend struct Frame;

  bool isStopped() const { return paused_ || stalled_; }
  void serve();
  void transmit(Frame& frame);
  bool admit(Frame& frame);
  void release(Frame& frame);
  void mark(Frame& frame);
  double pauseThreshold() const { return world_.options.pauseShare * static_cast<double>(owner_->freeBytes); }
  void pause() { paused_ = true; }
  void resume();

  World& world_;
  Switch* owner_;
  Adapter* adapter_;
  double bitsPerSecond_ = 0;
  double picosecondsPerByte_ = 0;
  int64_t freeAtPicoseconds_ = 0;
  Line<Frame> queue_;
  uint64_t queuedBytes_ = 0;
  uint64_t peakBytes_ = 0;
  uint64_t bytesCarried_ = 0;
  bool awake_ = false;  // serve is running or due
  bool paused_ = false;
  bool stalled_ = false;

  // The account that the switch at the far end keeps of this link.
  uint64_t heldDownstream_ = 0;
  bool pauseSent_ = false;
};

}  // namespace braid::sim
