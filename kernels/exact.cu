// The fp32 cosine that defines the result, and the two kernels that compute it.
// Rows are `quads` float4s wide.

// The cosines of Q queries with K keys. Returns that of pair `lane / (WARP / (Q * K))`, where pair
// q * K + k is query q with key k. A pair's bits depend on its two rows alone, and Kahan's
// compensation keeps its error under 12 * 2^-24 at any width.
template <int Q, int K>
__device__ inline float exact_cosines(const float4* (&queries)[Q], const float4* (&keys)[K],
                                      int quads) {
  float sums[Q * K] = {}, lost[Q * K] = {};
  for (int quad = lane_index(); quad < quads; quad += WARP) {
    float4 key[K];
#pragma unroll
    for (int k = 0; k < K; ++k) key[k] = keys[k][quad];
#pragma unroll
    for (int q = 0; q < Q; ++q) {
      const float4 query = queries[q][quad];
#pragma unroll
      for (int k = 0; k < K; ++k) {
        const int pair = q * K + k;
        const float term = add_dot(lost[pair], query, key[k]);
        const float sum = sums[pair] + term;
        lost[pair] = term - (sum - sums[pair]);
        sums[pair] = sum;
      }
    }
  }
  return warp_sums(sums);
}

// Replaces each candidate's fp16 score by its cosine, and its place in `order` by its index.
// One warp a row.
extern "C" __global__ void rescore(Candidate* candidates, const int* counts, int rows,
                                   const float4* queries, const float4* keys, int quads,
                                   const int* order) {
  constexpr int K = 8;  // Keys read at once, to hide the memory's latency.
  const long long row = row_of_warp();
  if (row >= rows) return;
  Candidate* list = candidates + row * CAPACITY;
  const int count = counts[row];
  const float4* query[1] = {queries + row * quads};

  for (int first = 0; first < count; first += K) {
    const int i = first + lane_index() / (WARP / K);
    const int index = order[list[min(i, count - 1)].key];
    const float4* batch[K];
#pragma unroll
    for (int k = 0; k < K; ++k)
      batch[k] = keys + (long long)__shfl_sync(ALL_LANES, index, k * (WARP / K)) * quads;
    const float cosine = exact_cosines(query, batch, quads);
    __syncwarp();  // All have read before any overwrites.
    if (i < count && lane_index() % (WARP / K) == 0) list[i] = {cosine, index};
  }
}

// Offers each query the keys order[begin:end] that reach its floor, by their cosines. This serves
// the queries with more near-ties than fp16 can tell apart. Blocks share out the queries along x,
// EXACT_QUERIES each, and the keys along y.
extern "C" __global__ void scan_exact(Candidate* candidates, int* counts, const Candidate* floors,
                                      int rows, const long long* query_groups,
                                      const long long* key_groups, int same_group, int begin,
                                      int end, const float4* queries, const float4* keys, int quads,
                                      const int* order) {
  constexpr int Q = EXACT_QUERIES, K = WARP / Q;
  const int first_row = blockIdx.x * Q, row = first_row + lane_index() / K;
  const float4* own[Q];
#pragma unroll
  for (int q = 0; q < Q; ++q) own[q] = queries + (long long)min(first_row + q, rows - 1) * quads;
  const Merit floor = row < rows ? merit_of(floors[row]) : ~0ull;

  const int warps = blockDim.x / WARP, warp = blockIdx.y * warps + threadIdx.x / WARP;
  for (int first = begin + warp * K; first < end; first += gridDim.y * warps * K) {
    const int place = first + lane_index() % K;
    const int index = order[min(place, end - 1)];
    const float4* batch[K];
#pragma unroll
    for (int k = 0; k < K; ++k)
      batch[k] = keys + (long long)__shfl_sync(ALL_LANES, index, k) * quads;
    const Candidate candidate = {exact_cosines(own, batch, quads), index};

    if (place >= end || merit_of(candidate) < floor) continue;
    if (query_groups && !allowed(query_groups[row], key_groups[place], same_group)) continue;
    const int slot = atomicAdd(&counts[row], 1);
    if (slot < CAPACITY) candidates[(long long)row * CAPACITY + slot] = candidate;
  }
}
