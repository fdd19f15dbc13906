// A C program that links with an installed libbraid.so.
#include <braid/braid.h>
#include <stdio.h>

int main(void) {
  braidComm_t comm = NULL;                                          // NOLINT(modernize-use-nullptr)
  if (braidCommCreate(&comm, NULL) != braidInvalidUsage) return 1;  // NOLINT(modernize-use-nullptr)
  return puts(braidGetLastError()) < 0;
}
