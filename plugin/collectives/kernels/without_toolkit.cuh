// The few names of CUDA C++ that kernels.cu uses, for Clang with no CUDA Toolkit.
#pragma once

#include <__clang_cuda_builtin_vars.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads) __attribute__((launch_bounds(threads)))

#define __ballot_sync __nvvm_vote_ballot_sync
#define __ffs __builtin_ffs
#define __threadfence_system __nvvm_membar_sys
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
