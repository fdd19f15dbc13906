// Stands in for a release of NCCL that has ncclSetEncryption. TEXT is one that only builds with TLS have, or only
// others.
#include <cstdio>

extern "C" {

int ncclSetEncryption() { return std::puts(TEXT); }

void standInLogger(int /*level*/, unsigned long /*flags*/, const char* /*file*/, int /*line*/, const char* /*format*/,
                   ...) {}

}  // extern "C"
