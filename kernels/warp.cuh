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
template <int N, int BIT = WARP / 2>
__device__ inline float warp_sums(const float (&values)[N]) {
  if constexpr (N == 1) {
    float sum = values[0];
#pragma unroll
    for (int bit = BIT; bit > 0; bit /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, bit);
    return sum;
  } else {
    const bool upper = lane_index() & BIT;
    float halved[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const float first = values[i], second = values[N / 2 + i];
      const float kept = upper ? second : first, sent = upper ? first : second;
      halved[i] = kept + __shfl_xor_sync(ALL_LANES, sent, BIT);
    }
    return warp_sums<N / 2, BIT / 2>(halved);
  }
}

__device__ inline float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}
