// A head to final boxes: decode and threshold, sort, greedy NMS, merge. The host waits for none
// of it. jnn_deploy/postprocess.py is the same on a CPU; jnn_deploy/cuda/boxes.py launches these.
//
// A segment is what NMS runs over: one query in one frame, or a whole frame if exclusive.

constexpr int SHARED_BOXES = 512;

struct alignas(16) Box {
  float x1, y1, x2, y2;
  float score;     // negative once suppressed
  unsigned order;  // its place in the head, which settles ties the same way every time
  int query, unused;
};

// Each pair is x, y. See View.mapping in jnn_deploy/views.py.
struct Mapping {
  float cell[2], origin[2], least[2], most[2], owned_from[2], owned_to[2];
  int frame;
};

__device__ inline float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }

__device__ inline float overlap(const Box& a, const Box& b) {
  const float shared = fmaxf(fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), 0.f) *
                       fmaxf(fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1), 0.f);
  return shared / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared);
}

// Scores are positive, so their bits sort as they do.
__device__ inline unsigned long long priority(const Box& box) {
  return (unsigned long long)__float_as_uint(box.score) << 32 | ~box.order;
}

// Grid: (anchor and cell, example, view) of `head`, [views, examples, anchors, 5, rows, columns].
// A count may pass `capacity`: the host then reports that, so no box is ever lost in silence.
extern "C" __global__ void decode(const float* __restrict__ head, const float* __restrict__ anchors,
                                  const int* __restrict__ owners,
                                  const Mapping* __restrict__ mappings,
                                  const float* __restrict__ conf, Box* __restrict__ boxes,
                                  int* counts, int anchor_count, int rows, int columns,
                                  int segments_a_frame, int capacity, unsigned first_order) {
  const int cells = rows * columns, index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= anchor_count * cells) return;
  const int anchor = index / cells, cell = index % cells, query = owners[blockIdx.y];
  const long long pair = (long long)blockIdx.z * gridDim.y + blockIdx.y;
  const float* raw = head + (pair * anchor_count + anchor) * 5 * cells + cell;
  const float score = sigmoid(raw[4 * cells]);
  if (!(score > conf[query])) return;  // also if NaN

  const Mapping& map = mappings[blockIdx.z];
  const int corner[2] = {cell % columns, cell / columns};
  float ends[4];
  for (int d = 0; d < 2; ++d) {
    const float centre = (sigmoid(raw[d * cells]) + corner[d]) * map.cell[d] + map.origin[d];
    const float side = anchors[(blockIdx.y * anchor_count + anchor) * 2 + d];
    const float half = side * expf(raw[(2 + d) * cells]) * map.cell[d] * 0.5f;
    if (!(centre >= map.owned_from[d] && centre <= map.owned_to[d] && half >= 0)) return;
    ends[d] = fminf(fmaxf(centre - half, map.least[d]), map.most[d]);
    ends[d + 2] = fminf(fmaxf(centre + half, map.least[d]), map.most[d]);
  }
  const int segment = map.frame * segments_a_frame + query % segments_a_frame;
  const int slot = atomicAdd(counts + segment, 1);
  const unsigned order = first_order + (unsigned)(pair * anchor_count * cells + index);
  if (slot < capacity)
    boxes[(long long)segment * capacity + slot] = {ends[0], ends[1], ends[2], ends[3],
                                                   score,   order,   query,   0};
}

// A block for each segment. Its kept boxes, best first, replace its candidates.
extern "C" __global__ void suppress(Box* boxes, Box* spill, const int* counts, int* kept,
                                    const float* iou, int capacity) {
  __shared__ Box shared[SHARED_BOXES];
  const int count = counts[blockIdx.x] <= capacity ? counts[blockIdx.x] : 0;
  Box* own = boxes + (long long)blockIdx.x * capacity;
  Box* sorted = count <= SHARED_BOXES ? shared : spill + (long long)blockIdx.x * capacity;

  // Sorting by rank costs no more than the NMS after it, and needs one barrier.
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const unsigned long long mine = priority(own[i]);
    int rank = 0;
    for (int j = 0; j < count; ++j) rank += priority(own[j]) > mine;
    sorted[rank] = own[i];
  }
  __syncthreads();

  const float limit = *iou;
  int total = 0;
  for (int i = 0; i < count; ++i) {
    if (sorted[i].score < 0) continue;  // the same for every thread: only later boxes change
    const Box best = sorted[i];
    if (threadIdx.x == 0) own[total] = best;
    ++total;
    for (int j = i + 1 + threadIdx.x; j < count; j += blockDim.x)
      if (overlap(best, sorted[j]) >= limit) sorted[j].score = -1.f;
    __syncthreads();
  }
  if (threadIdx.x == 0) kept[blockIdx.x] = total;
}

// A block for each segment. Writes all frames' boxes with no gaps, each frame's best first, as
// rows of x1, y1, x2, y2, score, query. `header` is [frames, 2]: boxes, most candidates.
extern "C" __global__ void merge(const Box* __restrict__ boxes, const int* __restrict__ counts,
                                 const int* __restrict__ kept, int* __restrict__ header,
                                 float* __restrict__ rows, int segments_a_frame, int capacity) {
  __shared__ int earlier;
  const int segment = blockIdx.x, first = segment - segment % segments_a_frame;
  if (threadIdx.x == 0) earlier = 0;
  __syncthreads();
  int part = 0;
  for (int s = threadIdx.x; s < first; s += blockDim.x) part += kept[s];
  if (part) atomicAdd(&earlier, part);
  __syncthreads();

  for (int i = threadIdx.x; i < kept[segment]; i += blockDim.x) {
    const Box box = boxes[(long long)segment * capacity + i];
    long long place = earlier + i;
    for (int s = first; s < first + segments_a_frame; ++s) {
      int low = 0, high = s == segment ? 0 : kept[s];
      while (low < high) {  // how many of that segment's come before this box
        const int middle = (low + high) / 2;
        const float other = boxes[(long long)s * capacity + middle].score;
        if (other > box.score || (other == box.score && s < segment)) low = middle + 1;
        else high = middle;
      }
      place += low;
    }
    const float row[6] = {box.x1, box.y1, box.x2, box.y2, box.score, (float)box.query};
    for (int c = 0; c < 6; ++c) rows[place * 6 + c] = row[c];
  }

  if (segment == first && threadIdx.x == 0) {
    int total = 0, most = 0;
    for (int s = first; s < first + segments_a_frame; ++s) {
      total += kept[s];
      most = counts[s] > most ? counts[s] : most;
    }
    header[first / segments_a_frame * 2] = total;
    header[first / segments_a_frame * 2 + 1] = most;
  }
}
