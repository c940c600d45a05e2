// out = unit(residual * query + the neighbours' keys, weighted by softmax(cosine / temperature)).
// Index -1 is no neighbour. Rows are `quads` float4s wide. One warp a row.

__device__ inline float4 add_scaled(float4 sum, float scale, float4 x) {
  return {fmaf(scale, x.x, sum.x), fmaf(scale, x.y, sum.y), fmaf(scale, x.z, sum.z),
          fmaf(scale, x.w, sum.w)};
}

extern "C" __global__ void attend(const float4* queries, const float4* keys, int rows, int quads,
                                  const float* cosines, const long long* indices, int k,
                                  float temperature, float residual, float4* out) {
  const long long row = row_of_warp();
  if (row >= rows) return;
  cosines += row * k;
  indices += row * k;
  queries += row * quads;
  out += row * quads;

  float best = -infinity(), total = 0;
  for (int j = lane_index(); j < k; j += WARP)
    if (indices[j] >= 0) best = fmaxf(best, cosines[j]);
  best = -warp_min(-best);
  const auto weight = [&](int j) { return expf((cosines[j] - best) / temperature); };
  for (int j = lane_index(); j < k; j += WARP)
    if (indices[j] >= 0) total += weight(j);
  total = warp_sum(total);

  float squared_length = 0;
  for (int quad = lane_index(); quad < quads; quad += WARP) {
    float4 sum = {};
#pragma unroll 4
    for (int j = 0; j < k; ++j)
      if (indices[j] >= 0) sum = add_scaled(sum, weight(j), keys[indices[j] * quads + quad]);
    // The best neighbour weighs 1, so the total is below 1 only where there is none.
    sum = add_scaled(add_scaled({}, residual, queries[quad]), 1 / fmaxf(total, 1), sum);
    squared_length = add_dot(squared_length, sum, sum);
    out[quad] = sum;
  }
  const float scale = 1 / fmaxf(sqrtf(warp_sum(squared_length)), 1e-12f);
  for (int quad = lane_index(); quad < quads; quad += WARP)
    out[quad] = add_scaled({}, scale, out[quad]);
}
