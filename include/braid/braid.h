/* Braid's collectives, on your NCCL communicator and your CUDA stream. Link with -lbraid.
 *
 * - Every rank makes each call, in the same order as the others, as with NCCL's own collectives.
 * - The collectives only put work on the stream, and may be captured in a CUDA graph.
 * - They take their turn among the communicator's other operations, on any stream and inside ncclGroupStart, and fail
 *   through ncclCommGetAsyncError. To that end braidCommCreate binds the program's calls of NCCL to Braid, which passes
 *   them on.
 * - A `type` is an ncclDataType_t. Counts and offsets are in its elements.
 * - One thread at a time may use a communicator.
 */
#ifndef BRAID_BRAID_H_
#define BRAID_BRAID_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ncclComm;    /* an ncclComm_t points to it */
struct CUstream_st; /* and a cudaStream_t to this */
struct braidDevice; /* for the calls of braid/device.h */

/* NOLINTBEGIN(modernize-use-using): this is C */
typedef struct braidComm* braidComm_t;
typedef const struct braidSchedule* braidSchedule_t; /* it lives as long as its communicator */

/* Numbered as ncclResult_t. */
typedef enum { braidSuccess = 0, braidSystemError = 2, braidInvalidUsage = 5, braidRemoteError = 6 } braidResult_t;
/* NOLINTEND(modernize-use-using) */

/* The cause and the fix of this thread's last failure. */
const char* braidGetLastError(void);

/* Blocks until all ranks have called it. Call it before any capture begins, and outside ncclGroupStart. */
braidResult_t braidCommCreate(braidComm_t* comm, struct ncclComm* nccl);

/* Waits for its work and frees its memory. It leaves the NCCL communicator alone, which may be gone already.
 * Destroy the graphs that hold its calls first. */
braidResult_t braidCommDestroy(braidComm_t comm);

/* Ends all that waits for the offload engine, kernels too, whose results are then undefined. Any thread may call it at
 * any time before braidCommDestroy, which must still follow. Aborting or revoking the NCCL communicator does so too. */
braidResult_t braidCommAbort(braidComm_t comm);

/* As ncclAlltoAll, by the algorithm that Braid chooses. `count` goes to each rank. */
braidResult_t braidAllToAll(const void* input, void* output, size_t count, int type, braidComm_t comm,
                            struct CUstream_st* stream);

/* The same, with a count and an offset for each rank, which are read before it returns. The buffers must not overlap.
 * `largestCount` is the same on all ranks, and no count on any rank is above it. If you know none, give 0: then each
 * block goes by NCCL or the offload engine, as its own size says. */
braidResult_t braidAllToAllV(const void* input, const size_t* sendCounts, const size_t* sendOffsets, void* output,
                             const size_t* receiveCounts, const size_t* receiveOffsets, size_t largestCount, int type,
                             braidComm_t comm, struct CUstream_st* stream);

/* Reads and checks an MSCCL XML or Chakra file. It blocks until all ranks have, and fails on all if on one.
 * An all-to-all schedule also becomes a choice for braidAllToAll. */
braidResult_t braidScheduleLoad(braidSchedule_t* schedule, const char* path, braidComm_t comm);

/* Finds "direct", "grouped:WIDTH", "two-level", "offload" or a loaded schedule. Ranks need not call it together.
 * The first run of a schedule may block until all ranks make it. That of "offload" cannot be captured or in a group. */
braidResult_t braidScheduleFind(braidSchedule_t* schedule, const char* name, braidComm_t comm);

/* The names of the all-to-all schedules that may beat NCCL's on this communicator, from index 0; then NULL. */
const char* braidScheduleName(size_t index, braidComm_t comm);

/* Runs a schedule of this communicator. `count` is as in ncclAlltoAll, ncclAllGather or ncclAllReduce, which sums.
 * It works in place or out of place, whichever the schedule was written for. */
braidResult_t braidScheduleRun(braidSchedule_t schedule, const void* input, void* output, size_t count, int type,
                               braidComm_t comm, struct CUstream_st* stream);

/* While `on` is not 0, the communicators that the program makes are treated as under `braid run --collectives`: their
 * sends, receives and ncclAlltoAll go through Braid's choice. Call it on all ranks, once NCCL's callers are loaded. */
braidResult_t braidSetRouting(int on);

/* One-sided calls, by the offload engine. They need Braid's net plugin, and take effect at once, on no stream. */

/* Lets the ranks write this GPU or host memory. It blocks until all have called it, each with memory of its own size.
 * The window has the same number on all. There can be 32, of up to 64 GiB each. */
braidResult_t braidWindowRegister(int* window, void* memory, size_t bytes, braidComm_t comm);

/* Blocks until all ranks have called it and their puts have landed. The kernels that use the window must have ended.
 * The memory is yours again even if it fails. braidCommDestroy lets go of any windows that are left. */
braidResult_t braidWindowDeregister(int window, braidComm_t comm);

/* A pointer to GPU memory, for your kernels, that lives as long as the communicator. All ranks call it together. */
braidResult_t braidDeviceGet(struct braidDevice** device, braidComm_t comm);

/* These four are the host's forms of the calls in braid/device.h, which describes them. They come after the calls of
 * kernels that have ended. A bad argument fails only the call. */
braidResult_t braidPut(int peer, int to, size_t toOffset, int from, size_t fromOffset, size_t bytes, braidComm_t comm);
braidResult_t braidSignal(int peer, int index, uint64_t value, braidComm_t comm);
braidResult_t braidWait(int source, int index, uint64_t value, braidComm_t comm);
/* Local completion: sources may be written again. Unlike NVSHMEM's quiet, it does not say that puts have landed. */
braidResult_t braidQuiet(braidComm_t comm);

#ifdef __cplusplus
}
#endif

#endif /* BRAID_BRAID_H_ */
