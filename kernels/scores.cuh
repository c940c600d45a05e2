// A warp's 64 x 64 fp16 scores, which never leave its registers.

constexpr int WARP_TILE = 64;
constexpr int WARP_STRIPS = WARP_TILE / STRIP;

// One step of the warp's queries and keys.
struct Operands {
  uint4 queries[WARP_STRIPS], keys[WARP_STRIPS];

  __device__ void load(const uint4* query_step, const uint4* key_step) {
#pragma unroll
    for (int strip = 0; strip < WARP_STRIPS; ++strip) {
      queries[strip] = query_step[strip * WARP];
      keys[strip] = key_step[strip * WARP];
    }
  }
};

// A lane holds ROWS x COLUMNS of the scores.
struct Scores {
  static constexpr int ROWS = WARP_TILE / 8, COLUMNS = WARP_TILE / 4;
  float sums[WARP_STRIPS][2 * WARP_STRIPS][4];

  // Where the lane's r-th row and c-th column lie in the warp's tile.
  __device__ static int row(int r) { return 8 * r + lane_index() / 4; }
  __device__ static int column(int c) { return c / 2 * 8 + c % 2 + lane_index() % 4 * 2; }
  __device__ float& at(int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; }

  __device__ void add(const Operands& step) {
#pragma unroll
    for (int q = 0; q < WARP_STRIPS; ++q) {
#pragma unroll
      for (int k = 0; k < WARP_STRIPS; ++k) {
        multiply_add(sums[q][2 * k], step.queries[q], step.keys[k].x, step.keys[k].y);
        multiply_add(sums[q][2 * k + 1], step.queries[q], step.keys[k].z, step.keys[k].w);
      }
    }
  }

  // Rules out the keys from `end` on, which are padding.
  __device__ void mask_padding(int first_key, int end) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r)
        if (first_key + column(c) >= end) at(r, c) = -infinity();
    }
  }

  // Rules out the pairs that the groups forbid. Both arrays are padded to whole tiles.
  __device__ void mask_groups(const long long* query_groups, const long long* key_groups,
                              int same_group) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r)
        if (!allowed(query_groups[row(r)], key_groups[column(c)], same_group))
          at(r, c) = -infinity();
    }
  }

  // Appends the scores that reach their row's floor to its shortlist. Few rows have any.
  __device__ void offer(const float (&floors)[ROWS], int first_key, Candidate* candidates,
                        int* counts) {
    // Room is claimed for all rows before any is written, so that the atomics wait together.
    int found[ROWS] = {}, slots[ROWS] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      float best = at(r, 0);
#pragma unroll
      for (int c = 1; c < COLUMNS; ++c) best = fmaxf(best, at(r, c));
      if (best < floors[r]) continue;
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) found[r] += at(r, c) >= floors[r];
      slots[r] = atomicAdd(&counts[row(r)], found[r]);
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (found[r] == 0) continue;
      if (slots[r] + found[r] > CAPACITY) continue;
      Candidate* next = candidates + row(r) * CAPACITY + slots[r];
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c)
        if (at(r, c) >= floors[r]) *next++ = {at(r, c), first_key + column(c)};
    }
  }
};
