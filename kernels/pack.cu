// Rounds rows to fp16 and stores them in the order in which tensor cores consume them, so that
// every later copy is contiguous and free of bank conflicts:
//
//   packed [panels, steps, STRIPS, WARP] uint4
//
// A panel is PANEL rows, a strip 16 of them, and a step 16 columns. A uint4 is one lane's part of a
// 16 x 16 operand: 4 columns of row lane / 4, and the same 4 of the row 8 further down.

constexpr int STRIP = 16;
constexpr int STRIPS = PANEL / STRIP;
constexpr int STEP_SIZE = STRIPS * WARP;  // The uint4s in one step of a panel.

// Packs queries as they are, or, given `order` and `centre`, the keys rows[order] - centre.
// Writes each rounded row's length, and its distance from the unrounded one. Padding is zero.
// One warp a row, padding included.
extern "C" __global__ void pack(const float4* rows, int count, int quads, const int* order,
                                const float4* centre, int steps, unsigned* packed, float* lengths,
                                float* errors) {
  const long long row = row_of_warp();
  const bool keys = order != nullptr;
  const int strip = row % PANEL / STRIP, lower = row % STRIP / 8;
  // The two operands of `multiply_add` take their words in different orders.
  const int first_word = keys ? 2 * lower : lower, second_word = first_word + (keys ? 1 : 2);

  float length = 0, error = 0;
  for (int quad = lane_index(); quad < 4 * steps; quad += WARP) {
    float4 x = {};
    if (row < count && quad < quads) {
      x = rows[(keys ? order[row] : row) * quads + quad];
      const float4 c = keys ? centre[quad] : float4{};
      x = {x.x - c.x, x.y - c.y, x.z - c.z, x.w - c.w};
    }
    const unsigned first = to_halves(x.x, x.y), second = to_halves(x.z, x.w);
    const long long step = row / PANEL * steps + quad / 4;
    unsigned* words = packed + 4 * (step * STEP_SIZE + strip * WARP + row % 8 * 4 + quad % 4);
    words[first_word] = first;
    words[second_word] = second;

    const float2 a = from_halves(first), b = from_halves(second);
    const float4 rounded = {a.x, a.y, b.x, b.y};
    const float4 lost = {x.x - a.x, x.y - a.y, x.z - b.x, x.w - b.y};
    length = add_dot(length, rounded, rounded);
    error = add_dot(error, lost, lost);
  }
  length = warp_sum(length);
  error = warp_sum(error);
  if (lane_index() == 0 && row < count) {
    lengths[row] = sqrtf(length);
    errors[row] = sqrtf(error);
  }
}
