// Runs CUDA kernels on one CPU thread. It stands in for CUDA's built-ins and for kernels/ptx.cuh.
//
// Each CUDA thread is a fiber, and timing is as unkind as CUDA allows: a warp runs as far as it can
// before the next one starts, and an asynchronous copy spoils its target at once but arrives only
// when it is waited for. A missing barrier or wait thus gives a wrong result.

#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __launch_bounds__(...)

using std::max;
using std::min;
struct float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

enum State { RUNNABLE, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
using CopyGroup = std::vector<std::pair<uint4*, const uint4*>>;

struct Fiber {
  jmp_buf context;
  State state;
  int exchanges;
  CopyGroup open_copies;
  std::deque<CopyGroup> closed_copies;
  std::vector<char> stack;
};

static Fiber fibers[1024];
static jmp_buf scheduler;
static std::function<void()> kernel;
static std::vector<uint4> shared;
static const uint4 NANS = {~0u, ~0u, ~0u, ~0u};

inline Fiber& self() { return fibers[threadIdx.x]; }

// _setjmp, unlike swapcontext, makes no system call.
__attribute__((noinline)) static void pause_as(State state) {
  self().state = state;
  if (!_setjmp(self().context)) _longjmp(scheduler, 1);
}

static void serve() {
  for (;;) {
    pause_as(FINISHED);
    kernel();
  }
}

__attribute__((noinline)) static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (!self().stack.empty()) _longjmp(self().context, 1);
  self().stack.resize(1 << 16);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {self().stack.data(), 0, self().stack.size()};
  makecontext(&start, serve, 0);
  setcontext(&start);
}

// Releases `count` fibers if all of them wait at `barrier`.
static bool release(Fiber* first, int count, State barrier) {
  if (!std::all_of(first, first + count, [&](Fiber& f) { return f.state == barrier; }))
    return false;
  std::for_each(first, first + count, [](Fiber& f) { f.state = RUNNABLE; });
  return true;
}

// False if some threads wait at a barrier that the others never reach.
static bool run_block(size_t shared_bytes) {
  shared.assign(shared_bytes / sizeof(uint4), NANS);
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    Fiber& fiber = fibers[thread];
    if (fiber.stack.empty()) resume(thread);
    fiber.exchanges = 0;
    fiber.closed_copies.clear();
  }
  if (!release(fibers, blockDim.x, FINISHED)) return false;
  do {
    for (unsigned first = 0; first < blockDim.x; first += 32) {
      do {
        for (unsigned lane = 0; lane < 32; ++lane) resume(first + lane);
      } while (release(fibers + first, 32, AT_WARP_BARRIER));
    }
  } while (release(fibers, blockDim.x, AT_BLOCK_BARRIER));
  return std::all_of(fibers, fibers + blockDim.x, [](Fiber& f) { return f.state == FINISHED; });
}

// Every lane's `value`. Two buffers alternate, as one lane may post the next before another reads.
template <typename T>
const T* exchange(const T& value) {
  static T posted[2][32];
  T* values = posted[self().exchanges++ % 2];
  values[threadIdx.x % 32] = value;
  pause_as(AT_WARP_BARRIER);
  return values;
}

// `arguments` points to each argument, as in cuLaunchKernel.
template <typename... Parameters, size_t... I>
void call(void (*function)(Parameters...), void** arguments, std::index_sequence<I...>) {
  function(*static_cast<Parameters*>(arguments[I])...);
}

template <typename... Parameters>
int launch(void (*function)(Parameters...), const unsigned* shape, const int* sizes, int count,
           void** arguments) {
  if (std::vector<int>(sizes, sizes + count) != std::vector<int>{sizeof(Parameters)...}) return 1;
  kernel = [=] { call(function, arguments, std::index_sequence_for<Parameters...>{}); };
  gridDim = {shape[0], shape[1], shape[2]};
  blockDim = {shape[3], 1, 1};
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
        if (!run_block(shape[4])) return 2;
  return 0;
}

}  // namespace emulator

#define EXPORT_LAUNCHER(name)                                                      \
  extern "C" int launch_##name(const unsigned* shape, const int* sizes, int count, \
                               void** arguments) {                                 \
    return emulator::launch(name, shape, sizes, count, arguments);                 \
  }

// CUDA's built-ins.

inline void __syncthreads() { emulator::pause_as(emulator::AT_BLOCK_BARRIER); }
inline void __syncwarp() { emulator::pause_as(emulator::AT_WARP_BARRIER); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int atomicAdd(int* target, int amount) { return std::exchange(*target, *target + amount); }

template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
  return emulator::exchange(value)[lane];
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const bool* votes = emulator::exchange(vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(votes[lane]) << lane;
  return ballot;
}

// kernels/ptx.cuh.

struct Halves { _Float16 low, high; };

inline unsigned to_halves(float low, float high) {
  return __builtin_bit_cast(unsigned, Halves{_Float16(low), _Float16(high)});
}

inline float2 from_halves(unsigned word) {
  const Halves halves = __builtin_bit_cast(Halves, word);
  return {float(halves.low), float(halves.high)};
}

inline uint4* shared_memory() { return emulator::shared.data(); }

// The layout of mma.m16n8k16 in the PTX manual: lane 4 g + t holds rows g and g + 8 of a, column g
// of b, and columns 2 t and 2 t + 1 of those rows of the sums.
__attribute__((noinline)) inline void multiply_add(float (&sums)[4], uint4 a, unsigned b0,
                                                   unsigned b1) {
  struct Part { float2 a[2][2], b[2]; };  // a[row / 8][depth / 8], b[depth / 8]
  const Part* parts = emulator::exchange(
      Part{{{from_halves(a.x), from_halves(a.z)}, {from_halves(a.y), from_halves(a.w)}},
           {from_halves(b0), from_halves(b1)}});
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i)
    for (int holder = 0; holder < 4; ++holder)
      for (int depth = 0; depth < 2; ++depth) {
        const float2 x = parts[4 * g + holder].a[i / 2][depth];
        const float2 y = parts[4 * (2 * t + i % 2) + holder].b[depth];
        sums[i] += x.x * y.x + x.y * y.y;
      }
}

inline void start_copy(uint4* shared, const uint4* global) {
  emulator::shared.at(shared - shared_memory()) = emulator::NANS;
  emulator::self().open_copies.emplace_back(shared, global);
}

inline void close_copy_group() {
  emulator::self().closed_copies.push_back(std::exchange(emulator::self().open_copies, {}));
}

template <int PENDING>
void wait_for_copies() {
  for (auto& groups = emulator::self().closed_copies; groups.size() > PENDING; groups.pop_front())
    for (auto [target, source] : groups.front()) *target = *source;
}
