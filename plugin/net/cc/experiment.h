#pragma once

#include <string>

#include "net/cc/params.h"

namespace braid {

// The one rule for every departure from what stock NCCL does. It starts on evidence, and stays only while the rate is
// clearly higher than before. One that has not paid is tried again ever more rarely. One that pays is left out for a
// moment, also ever more rarely, since the network or the load may have changed.
//
// It counts time in samples of work, so an idle job changes nothing.
class Experiment {
 public:
  // How much its evidence says by itself.
  enum Strength {
    kWeak,  // It waits before its first trial too, soon checks a gain, and no fall in the rate speaks for it.
    kFair,
    kStrong,  // It acts on new evidence before the sample ends, and learns the rate without it after its first term.
  };
  explicit Experiment(Strength strength = kFair);

  // `rate` is the sample's, in bytes a second. `evidence` is empty if it had none.
  void onSample(double rate, std::string evidence);

  bool isOn() const { return on_; }
  bool mayAct() const { return on_ || ready_; }
  // It has paid in two trials in a row, so that was no change of load.
  bool isConfirmed() const { return paidTrials_ >= 2; }

  // Of the latest trial.
  const std::string& evidence() const { return evidence_; }
  double rateWithout() const { return rateWithout_; }  // 0 if it is not known yet
  double rateWith() const { return rateWith_; }
  int trials() const { return trials_; }

 private:
  void start(double rate, std::string evidence);
  void judge(double rate);
  void stop();
  void distrust();

  Strength strength_;
  bool ready_ = strength_ == kStrong;
  bool on_ = false;
  int samples_ = 0;                // since it went on or off
  int term_ = Params::kFirstTerm;  // how long it stays on if it pays
  int pause_ = 0;                  // how long it stays off, unless the rate falls
  int unpaid_ = 0;                 // samples in a row
  bool hasPaid_ = false;
  int paidTrials_ = 0;
  int trials_ = 0;
  std::string evidence_;
  double rateWithout_ = 0;
  double rateWith_ = 0;
};

}  // namespace braid
