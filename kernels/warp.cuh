// Work that the 32 lanes of a warp share.

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

__device__ inline float infinity() { return __uint_as_float(0x7f800000); }

__device__ inline int lane_index() { return threadIdx.x % WARP; }

// The row of this warp, in the kernels that give each row a warp.
__device__ inline long long row_of_warp() {
  return (long long)blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP;
}

template <typename T>
__device__ inline T warp_sum(T value) {
#pragma unroll
  for (int bit = WARP / 2; bit > 0; bit /= 2) value += __shfl_xor_sync(ALL_LANES, value, bit);
  return value;
}

template <typename T>
__device__ inline T warp_min(T value) {
#pragma unroll
  for (int bit = WARP / 2; bit > 0; bit /= 2) {
    const T other = __shfl_xor_sync(ALL_LANES, value, bit);
    value = other < value ? other : value;
  }
  return value;
}

// Sums each of N values over the warp, and returns the sum of value `lane / (WARP / N)`.
// Lanes swap halves of their values, so 32 sums cost 31 shuffles. Every sum adds the lanes in the
// same order, whatever N is.
template <int N>
__device__ inline float warp_sums(float (&values)[N]) {
#pragma unroll
  for (int level = 1; level <= 5; ++level) {
    const int bit = WARP >> level, half = N >> level;
    const bool upper = lane_index() & bit;
    if (half == 0) values[0] += __shfl_xor_sync(ALL_LANES, values[0], bit);
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float kept = upper ? values[half + i] : values[i];
      const float sent = upper ? values[i] : values[half + i];
      values[i] = kept + __shfl_xor_sync(ALL_LANES, sent, bit);
    }
  }
  return values[0];
}

__device__ inline float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}
