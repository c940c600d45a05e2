// The main kernel: multiplies packed queries by packed keys on tensor cores, and shortlists the
// few scores that matter. A block takes QUERY_PANELS panels of queries through a run of key panels.

constexpr int SLICE_STEPS = SLICE / 16;  // A slice is the columns that are copied at a time.
constexpr int SLICE_SIZE = SLICE_STEPS * STEP_SIZE;
constexpr int STAGE_SIZE = (QUERY_PANELS + 1) * SLICE_SIZE;  // The queries' slices, then the keys'.
constexpr int WARPS_ACROSS = PANEL / WARP_TILE;
constexpr int SCAN_THREADS = QUERY_PANELS * WARPS_ACROSS * WARPS_ACROSS * WARP;

// Copies slice after slice into a ring of STAGES buffers in shared memory. It runs ahead of the
// multiplication, and straight on from one key panel into the next.
struct Copier {
  const uint4 *queries, *keys;
  int slices;     // In one panel.
  int remaining;  // In the block's run.
  int slice = 0, stage = 0;

  // Starts one panel's share of the current slice: a query panel's, or last the keys'.
  __device__ void start(int part) {
    const uint4* source =
        part < QUERY_PANELS ? queries + (part * slices + slice) * SLICE_SIZE : keys;
    uint4* target = shared_memory() + stage * STAGE_SIZE + part * SLICE_SIZE;
    if (remaining > 0) {
#pragma unroll
      for (int i = 0; i < SLICE_SIZE; i += SCAN_THREADS)
        start_copy(target + threadIdx.x + i, source + threadIdx.x + i);
    }
    if (part < QUERY_PANELS) return;
    close_copy_group();
    keys += SLICE_SIZE;
    --remaining;
    slice = slice + 1 == slices ? 0 : slice + 1;
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }
};

// Offers each query the keys in [begin, end) whose fp16 scores reach its floor. `begin` starts a
// panel. Blocks share out the queries along y, and runs of `run` key panels along x, then z: those
// that run together thus read a few panels of each, which stay in the L2 cache.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS)
    scan(Candidate* candidates, int* counts, const Candidate* floors, int rows,
         const long long* query_groups, const long long* key_groups, int same_group, int begin,
         int end, const uint4* queries, const uint4* keys, int slices, int run) {
  const int first_panel = begin / PANEL + (blockIdx.z * gridDim.x + blockIdx.x) * run;
  const int panels = min(run, (end + PANEL - 1) / PANEL - first_panel);
  if (panels <= 0) return;

  const long long panel_size = (long long)slices * SLICE_SIZE;
  Copier copier = {queries + blockIdx.y * QUERY_PANELS * panel_size,
                   keys + first_panel * panel_size, slices, panels * slices};
  for (int stage = 0; stage < STAGES - 1; ++stage) {
#pragma unroll
    for (int part = 0; part <= QUERY_PANELS; ++part) copier.start(part);
  }

  const int down = threadIdx.x / WARP / WARPS_ACROSS, across = threadIdx.x / WARP % WARPS_ACROSS;
  const int first_row = blockIdx.y * QUERY_PANELS * PANEL + down * WARP_TILE;
  float own_floors[Scores::ROWS];
#pragma unroll
  for (int r = 0; r < Scores::ROWS; ++r) {
    const int row = first_row + Scores::row(r);
    own_floors[r] = row < rows ? floors[row].score : infinity();
  }
  const uint4* own_queries = shared_memory() + down / WARPS_ACROSS * SLICE_SIZE +
                             down % WARPS_ACROSS * WARP_STRIPS * WARP + lane_index();
  const uint4* own_keys =
      shared_memory() + QUERY_PANELS * SLICE_SIZE + across * WARP_STRIPS * WARP + lane_index();

  // While one step is multiplied, the next is loaded into the other set of registers.
  Operands operands[2];
  int stage = 0;
  wait_for_copies<STAGES - 2>();
  __syncthreads();
  operands[0].load(own_queries, own_keys);

  for (int panel = first_panel; panel < first_panel + panels; ++panel) {
    Scores scores = {};
    for (int slice = 0; slice < slices; ++slice) {
#pragma unroll
      for (int step = 0; step < SLICE_STEPS; ++step) {
        if (step == SLICE_STEPS - 1) {
          // Past this barrier the next stage is full, and this one is free to be overwritten.
          wait_for_copies<STAGES - 2>();
          __syncthreads();
          stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
        const int next = stage * STAGE_SIZE + (step + 1) % SLICE_STEPS * STEP_SIZE;
        operands[(step + 1) % 2].load(own_queries + next, own_keys + next);
        if (step <= QUERY_PANELS) copier.start(step);
        scores.add(operands[step % 2]);
      }
    }
    const int first_key = panel * PANEL + across * WARP_TILE;
    if (first_key + WARP_TILE > end) scores.mask_padding(first_key, end);
    if (query_groups)
      scores.mask_groups(query_groups + first_row, key_groups + first_key, same_group);
    scores.offer(own_floors, first_key, candidates + (long long)first_row * CAPACITY,
                 counts + first_row);
  }
}

static_assert(QUERY_PANELS < SLICE_STEPS - 1, "A slice's copies must all start before its barrier");
