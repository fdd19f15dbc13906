#pragma once

#include "handshake/channel.h"
#include "handshake/places.h"
#include "handshake/streams.h"
#include "handshake/verbs_link.h"
#include "tcp/lanes.h"
#include "verbs/queues.h"

namespace braid {

// One end of a connection under way, as the background thread sees it. It reaches the other end through the peer's
// listener, on whichever of its addresses still answers.
class Envoy : public Liaison, public std::enable_shared_from_this<Envoy> {
 public:
  struct Brief {
    Secret secret{};
    End end = End::kSender;
    std::shared_ptr<Mailbox> mailbox;
    std::vector<VerbsRoute> verbsRoutes;  // none for a TCP connection
    verbs::Growth growth;
    tcp::NewSockets sockets;  // null where TCP is forbidden
  };

  // `first` is the address at which the handshake has reached the peer.
  Envoy(Services& services, Brief brief, std::span<const RouteUse> routes, const Introduction& peer,
        const Address& first);

  // From now on the doorway admits the peer's calls.
  void takeCalls();
  bool isClosed() const { return brief_.mailbox->closed; }
  // On an admitted stream.
  Task<> receive(tcp::Socket socket);

  void knock(std::vector<Note> notes) final;
  void registerMirrors(uint32_t route) final;

 protected:
  // A route's probe has failed, which is not the case if the peer's listener could not be reached for it.
  struct RouteFailure : Error {
    explicit RouteFailure(const Error& error) : Error(error) {}
  };

  // An admitted stream, by any of the peer's addresses or by this way.
  Task<tcp::Socket> call(Duration patience);
  Task<tcp::Socket> callBy(Way way, Duration patience);

  virtual Task<> onExtension(Channel& channel, Extension extension);

  bool isVerbs(uint32_t route) const { return route < brief_.verbsRoutes.size(); }
  Places& placesOf(uint32_t route) {
    return isVerbs(route) || brief_.verbsRoutes.empty() ? places_ : lastResortPlaces();
  }

  Services& services_;
  const Brief brief_;

 private:
  struct Door {
    Way way;
    // An address that no stream has reached may be another host's, as docker0's is, or lie behind a firewall.
    bool trusted = false;
  };
  // What the attempts of one call share.
  struct Round {
    Time deadline{};
    bool refused = false;  // at a trusted door
  };

  static Task<> runKnock(std::shared_ptr<Envoy> self, Knock knock);
  // Both throw a Rejection only if it shows that the peer has gone.
  Task<std::pair<tcp::Socket, Door>> connectToAny(Duration patience);
  Task<> greetAt(const tcp::Socket& socket, Door door);
  Task<tcp::Socket> connectAt(Door door, Round& round);
  Task<> greetPeer(const tcp::Socket& socket);
  Places& lastResortPlaces();

  std::vector<Door> doors_;  // the last to answer first
  Places places_;
  std::once_flag once_;
  std::optional<Places> lastResortPlaces_;  // it takes no share of the descriptors until it is needed
  std::atomic<bool> knocking_{false};
};

}  // namespace braid
