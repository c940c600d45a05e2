// Every instruction that C++ cannot express. The CPU emulator replaces this file and no other.

// Rounds two floats to the nearest fp16 and returns them as one word, `low` first.
__device__ inline unsigned to_halves(float low, float high) {
  unsigned halves;
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(halves)
      : "f"(low), "f"(high));
  return halves;
}

__device__ inline float2 from_halves(unsigned halves) {
  float2 pair;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(pair.x), "=f"(pair.y)
      : "r"(halves));
  return pair;
}

__device__ inline uint4* shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}

#if __CUDA_ARCH__ >= 800

// sums [16, 8] += a [16, 16] * b [16, 8] on a tensor core. Each lane holds a part of each.
__device__ inline void multiply_add(float (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ inline void start_copy(uint4* shared, const uint4* global) {
  const unsigned address = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
}

__device__ inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups of copies but the newest `PENDING`.
template <int PENDING>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#else  // Turing multiplies half as deep, and copies through registers.

__device__ inline void multiply_add_8(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}

__device__ inline void multiply_add(float (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
  multiply_add_8(sums, a.x, a.y, b0);
  multiply_add_8(sums, a.z, a.w, b1);
}

__device__ inline void start_copy(uint4* shared, const uint4* global) { *shared = *global; }

__device__ inline void close_copy_group() {}

template <int PENDING>
__device__ inline void wait_for_copies() {}

#endif
