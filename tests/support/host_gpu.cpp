// CUDA's execution model on the host: a thread for each thread of a block, and real barriers.
// Blocks run one after another. The kernels' source is included as it is.
#include <barrier>
#include <bit>
#include <cmath>
#include <thread>
#include <utility>
#include <vector>

struct Dim3 { unsigned x, y, z; };
static thread_local Dim3 threadIdx, blockIdx;
static Dim3 blockDim, gridDim;
static std::barrier<>* block_barrier;

#define __global__
#define __device__
#define __shared__ static
static void __syncthreads() { block_barrier->arrive_and_wait(); }
static int atomicAdd(int* at, int value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
static unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }

#include "kernels.cu"

template <class... Args, size_t... I>
static void call(void (*kernel)(Args...), void** args, std::index_sequence<I...>) {
  kernel(*static_cast<Args*>(args[I])...);
}

// False if the arguments' sizes are not those of the kernel's parameters.
template <class... Args>
static bool run(void (*kernel)(Args...), bool shares, Dim3* dims, void** args, size_t* sizes, int n) {
  if (std::vector<size_t>(sizes, sizes + n) != std::vector<size_t>{sizeof(Args)...}) return false;
  gridDim = dims[0], blockDim = dims[1];
  const unsigned count = blockDim.x * blockDim.y;
  std::barrier<> barrier(count);
  block_barrier = &barrier;
  std::vector<std::jthread> threads;
  for (unsigned t = count; t--;)
    threads.emplace_back([=] {
      threadIdx = {t % blockDim.x, t / blockDim.x, 0};
      for (unsigned b = 0; b < gridDim.x * gridDim.y * gridDim.z; ++b) {
        blockIdx = {b % gridDim.x, b / gridDim.x % gridDim.y, b / gridDim.x / gridDim.y};
        call(kernel, args, std::index_sequence_for<Args...>{});
        if (shares) __syncthreads();  // the next block takes over the shared memory
      }
    });
  return true;
}

#define EXPORT(kernel, shares)                                                      \
  extern "C" bool launch_##kernel(Dim3* dims, void** args, size_t* sizes, int n) { \
    return run(kernel, shares, dims, args, sizes, n);                               \
  }
EXPORT(resize_rows, false)
EXPORT(resize_columns, false)
EXPORT(decode, false)
EXPORT(suppress, true)
EXPORT(merge, true)
