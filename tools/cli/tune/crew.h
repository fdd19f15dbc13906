// Rank 0's hold on the ranks of a launched job.
#pragma once

#include "cli/ranks/wire.h"
#include "cli/tune/options.h"
#include "cli/tune/orders.h"
#include "cli/tune/stand.h"
#include "common/text.h"

namespace braid::tune {

class Crew final : public Stand {
 public:
  // A socket for each of the launcher's ranks.
  Crew(std::vector<Descriptor> sockets, const Options& options);

  int ranks() const override { return static_cast<int>(ranks_.size()); }
  int restart(const Variables& variables) override;
  tuner::Layout join(std::span<const int> members) override;
  tuner::Offer offer(tuner::Op op, uint64_t bytes) override;
  Contenders contenders() override;
  double time(const Trial& trial) override;

  // Ends the ranks with success. Otherwise they fail when this is destroyed.
  void dismiss();

 private:
  struct Rank {
    std::string name() const { return text("rank {} on {}", number, host); }

    ranks::Wire wire;
    int number;  // the launcher's
    std::string host = "an unknown host";
    int placeOnHost = 0;
  };

  void sortByHost();
  void stopWorkers();
  void tell(int rank, Order::Kind kind, std::string body = {});
  std::vector<std::string> ask(std::span<const int> who, Order::Kind kind, const std::string& body,
                               std::string_view doing);
  // `doing` completes "while ...".
  std::vector<std::string> awaitAnswers(std::span<const int> who, std::string_view doing);

  const Options& options_;
  std::vector<Rank> ranks_;
  std::vector<int> everyone_;
  std::vector<int> members_;
  bool working_ = false;
};

}  // namespace braid::tune
