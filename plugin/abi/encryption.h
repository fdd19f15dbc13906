#pragma once

namespace braid::nccl {

// Whether the library that holds this address is an NCCL that was built to encrypt its sockets.
bool encryptsSockets(const void* inLibrary);

}  // namespace braid::nccl
