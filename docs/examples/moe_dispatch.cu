// The dispatch of a mixture of experts, with one expert on each rank. Only the GPU knows how many tokens go where:
// one kernel routes, sends and receives them, and the host never learns a count.
//
//   nvcc -ccbin mpicxx -arch=native moe_dispatch.cu $(pkg-config --cflags --libs braid) -lnccl -o moe-dispatch
//   mpirun ... braid run -- ./moe-dispatch [--pinned]
//
// Its windows are GPU memory, or with --pinned host memory, which a NIC without GPUDirect needs.
#include <braid/braid.h>
#include <braid/device.h>
#include <mpi.h>
#include <nccl.h>

#include <cstdio>
#include <cstring>

constexpr int kTokens = 256;
constexpr int kWidth = 512;
constexpr int kSteps = 200;

// A rank has one to send from, and one to receive into, for each rank.
struct Batch {
  int count;
  int tokens[kTokens];
  float rows[kTokens][kWidth];
};

enum Signal { kArrived, kConsumed };

// These two stand for the router and the activations. In each step one expert is hot, and some get nothing.
__device__ int expertOf(int source, int token, int step, int ranks) {
  const unsigned dice = (source * 7919U + token * 104729U + step) * 2654435761U >> 16;
  return (step + (dice % 2 == 0 ? 0 : dice / 2 % (1 + step % ranks))) % ranks;
}
__device__ float valueOf(int source, int token, int step, int column) {
  return source + 16 * token + 4096 * ((step + column) % 1024);
}

// Block p deals with rank p.
__global__ void dispatch(braidDevice* device, Batch* out, int outWindow, const Batch* in, int inWindow, int step,
                         unsigned* wrong) {
  const int rank = device->rank;
  const int peer = blockIdx.x;
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();

  for (int token = threadIdx.x; token < kTokens; token += blockDim.x) {
    if (expertOf(rank, token, step, device->ranks) != peer) continue;
    const int row = atomicAdd(&count, 1);
    out[peer].tokens[row] = token;
    for (int column = 0; column < kWidth; ++column) out[peer].rows[row][column] = valueOf(rank, token, step, column);
  }
  __syncthreads();

  if (threadIdx.x == 0) {
    out[peer].count = count;
    if (!braid::wait(device, peer, kConsumed, step - 1)) __trap();
    braid::put(device, peer, inWindow, rank * sizeof(Batch), outWindow, peer * sizeof(Batch),
               offsetof(Batch, rows) + count * sizeof(Batch::rows[0]));
    braid::signal(device, peer, kArrived, step);
    if (!braid::wait(device, peer, kArrived, step)) __trap();
  }
  __syncthreads();

  // The expert would run here. This one checks what it got.
  const Batch& batch = in[peer];
  for (int i = threadIdx.x; i < batch.count * kWidth; i += blockDim.x) {
    const int row = i / kWidth;
    if (batch.rows[row][i % kWidth] != valueOf(peer, batch.tokens[row], step, i % kWidth)) atomicAdd(wrong, 1);
  }
  const int due = __syncthreads_count(expertOf(peer, threadIdx.x, step, device->ranks) == rank);

  if (threadIdx.x == 0) {
    if (batch.count != due) atomicAdd(wrong, 1);
    braid::signal(device, peer, kConsumed, step);
    if (!braid::quiet(device)) __trap();  // the next step writes `out` again
  }
}

void require(bool holds, const char* cause) {
  if (holds) return;
  std::fprintf(stderr, "moe-dispatch: %s\n", cause);
  MPI_Abort(MPI_COMM_WORLD, 1);
}
void check(cudaError_t result) { require(result == cudaSuccess, cudaGetErrorString(result)); }
void check(ncclResult_t result) { require(result == ncclSuccess, ncclGetErrorString(result)); }
void check(braidResult_t result) { require(result == braidSuccess, braidGetLastError()); }

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  int gpus = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));

  ncclUniqueId id;
  ncclComm_t nccl;
  braidComm_t comm;
  if (rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  check(ncclCommInitRank(&nccl, ranks, id, rank));
  check(braidCommCreate(&comm, nccl));

  const bool pinned = argc > 1 && std::strcmp(argv[1], "--pinned") == 0;
  const size_t bytes = ranks * sizeof(Batch);
  Batch* batches[2];
  int windows[2];
  for (int i = 0; i < 2; ++i) {
    check(pinned ? cudaMallocHost(&batches[i], bytes) : cudaMalloc(&batches[i], bytes));
    check(braidWindowRegister(&windows[i], batches[i], bytes, comm));
  }
  braidDevice* device;
  unsigned* wrong;
  check(braidDeviceGet(&device, comm));
  check(cudaMallocHost(&wrong, sizeof *wrong));
  *wrong = 0;

  for (int step = 1; step <= kSteps; ++step) {
    dispatch<<<ranks, kTokens>>>(device, batches[0], windows[0], batches[1], windows[1], step, wrong);
  }
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  std::printf("rank %d: %d steps, %u wrong\n", rank, kSteps, *wrong);

  for (const int window : windows) check(braidWindowDeregister(window, comm));
  check(braidCommDestroy(comm));
  check(ncclCommDestroy(nccl));
  MPI_Finalize();
  return *wrong == 0 ? 0 : 1;
}
