// Faults for the loopback streams of engines in this process.
#pragma once

#include <cstddef>
#include <vector>

namespace braid::fabric {

// How many descriptors are open.
size_t countDescriptors();

// The connected TCP sockets between loopback addresses.
std::vector<int> listStreams();

void abortStream(int socket);
// The same, unless it has unread bytes, which this would discard and a reset from the network would not.
void resetStream(int socket);
// From now on it hears nothing, and says nothing of that.
void deafenStream(int socket);

}  // namespace braid::fabric
