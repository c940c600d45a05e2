// Each query's shortlist: the keys that may still be among its best k.
//
//   candidates [rows, CAPACITY]  in no order
//   counts     [rows]            how many were offered; above CAPACITY, some were lost
//   floors     [rows]            what a key must reach to be offered; infinite once any were lost

struct alignas(8) Candidate {
  float score;
  int key;
};

// An integer that is larger for the better candidate: the higher score, then the lower key.
using Merit = unsigned long long;

__device__ inline Merit merit_of(Candidate candidate) {
  const unsigned bits = __float_as_uint(candidate.score);
  const unsigned ordered = bits >> 31 ? ~bits : bits | 0x80000000;
  return (Merit)ordered << 32 | (unsigned)~candidate.key;
}

__device__ inline Candidate candidate_of(Merit merit) {
  const unsigned ordered = merit >> 32;
  return {__uint_as_float(ordered >> 31 ? ordered & 0x7fffffff : ~ordered), (int)~merit};
}

// Whether the groups let a query have a key.
__device__ inline bool allowed(long long query_group, long long key_group, int same_group) {
  return (query_group == key_group) == (same_group != 0);
}

// The k-th best of `count` >= k candidates, by bisection on the bits of its merit.
__device__ inline Candidate kth_best(const Candidate* list, int count, int k) {
  Merit bound = 0;
  int reaching = count;
  for (Merit bit = 1ull << 63; bit > 0 && reaching > k; bit /= 2) {
    int found = 0;
    for (int i = lane_index(); i < count; i += WARP) found += merit_of(list[i]) >= (bound | bit);
    found = warp_sum(found);
    if (found >= k) {
      bound |= bit;
      reaching = found;
    }
  }
  Merit least = ~0ull;
  for (int i = lane_index(); i < count; i += WARP) {
    const Merit merit = merit_of(list[i]);
    if (merit >= bound && merit < least) least = merit;
  }
  return candidate_of(warp_min(least));
}

// Moves the candidates that reach `floor` to the front, and returns their number.
__device__ inline int keep_reaching(Candidate* list, int count, Candidate floor) {
  int kept = 0;
  for (int first = 0; first < count; first += WARP) {
    const int i = first + lane_index();
    const Candidate candidate = i < count ? list[i] : floor;
    const bool keep = i < count && merit_of(candidate) >= merit_of(floor);
    const unsigned keepers = __ballot_sync(ALL_LANES, keep);
    __syncwarp();  // All have read before any overwrites.
    if (keep) list[kept + __popc(keepers & ((1u << lane_index()) - 1))] = candidate;
    kept += __popc(keepers);
  }
  return kept;
}

// Raises each floor to the k-th best score less twice the margin of error, and drops what is below.
// Exact scores have no `margins`. One warp a row.
extern "C" __global__ void prune(Candidate* candidates, int* counts, Candidate* floors, int rows,
                                 int k, const float* margins) {
  const long long row = row_of_warp();
  if (row >= rows) return;
  Candidate* list = candidates + row * CAPACITY;
  const int count = counts[row];
  if (count < k) return;

  Candidate floor = {infinity(), 0};
  int kept = 0;
  if (count <= CAPACITY) {
    floor = kth_best(list, count, k);
    if (margins) floor.score -= 2 * margins[row];
    kept = keep_reaching(list, count, floor);
  }
  __syncwarp();
  if (lane_index() == 0) {
    floors[row] = floor;
    counts[row] = kept;
  }
}

// Writes the best k of each shortlist in order, padded with -inf and -1. One warp a row.
extern "C" __global__ void write_best(const Candidate* candidates, const int* counts, int rows,
                                      int k, float* cosines, long long* indices) {
  const long long row = row_of_warp();
  if (row >= rows) return;
  const Candidate* list = candidates + row * CAPACITY;
  const int count = counts[row];

  for (int i = lane_index(); i < max(count, k); i += WARP) {
    Candidate candidate = {-infinity(), -1};
    int place = i;
    if (i < count) {
      candidate = list[i];
      place = 0;
      for (int j = 0; j < count; ++j) place += merit_of(list[j]) > merit_of(candidate);
    }
    if (place < k) {
      cosines[row * k + place] = candidate.score;
      indices[row * k + place] = candidate.key;
    }
  }
}
