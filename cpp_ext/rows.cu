// Rows: sorting, greedy suppression, and handing them to the host, which waits for none of it.
// jnn_deploy/imaging/postprocess.py is the same on a CPU; jnn_deploy/cuda/rows.py launches these.
//
// A segment is what suppression runs over, such as one query in one frame.

constexpr int SHARED_KEYS = 1024;
constexpr int WIDTH = 13, PUBLIC_WIDTH = 6;

struct Pose {
  float x, y, w, h, angle;
};

// The first WIDTH floats are those of jnn_deploy/imaging/rows.py.
struct alignas(16) Row {
  float box[4], score, query, example, logit;
  Pose pose;
  unsigned order;  // settles ties the same way every time
  int side;        // the finder's: twice the query, plus one for what that is unlike
  int unused;
};

struct Key {
  unsigned long long priority;
  int index;  // negative once suppressed
};

// When one row suppresses another.
enum Rule { NEVER, BOXES, SAME_PLACE, SAME_SIDE, ANY_SIDE };
constexpr float SAME_ANGLE = 0.7f, INSIDE = 0.75f;

__device__ inline float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }

__device__ inline float box_overlap(const float* a, const float* b) {
  const float shared = fmaxf(fminf(a[2], b[2]) - fmaxf(a[0], b[0]), 0.f) *
                       fmaxf(fminf(a[3], b[3]) - fmaxf(a[1], b[1]), 0.f);
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

__device__ inline float shared_length(float distance, float first, float second) {
  return fminf(fmaxf((first + second) / 2 - fabsf(distance), 0.f), fminf(first, second));
}

// See jnn_deploy/imaging/poses.py.
__device__ inline float shared_area(const Pose& a, const Pose& b) {
  const float dx = b.x - a.x, dy = b.y - a.y, reach = a.w + a.h + b.w + b.h;
  if (fabsf(dx) > reach || fabsf(dy) > reach) return 0.f;
  const float c = cosf(a.angle), s = sinf(a.angle), turn = sinf(b.angle - a.angle);
  const float w = b.w + turn * turn * (b.h - b.w), h = b.h + turn * turn * (b.w - b.h);
  return fminf(shared_length(dx * c - dy * s, a.w, w) * shared_length(dx * s + dy * c, a.h, h),
               b.w * b.h);
}

__device__ inline float pose_overlap(const Pose& a, const Pose& b) {
  const float shared = shared_area(a, b);
  return shared / (a.w * a.h + b.w * b.h - shared);
}

__device__ inline bool beats(const Row& a, const Row& b, int rule, float limit) {
  if (rule == BOXES) return box_overlap(a.box, b.box) >= limit;
  if (rule == SAME_PLACE)
    return pose_overlap(a.pose, b.pose) > limit && cosf(a.pose.angle - b.pose.angle) > SAME_ANGLE;
  if (rule == SAME_SIDE && a.side != b.side) return false;
  const float shared = shared_area(a.pose, b.pose);
  const float first = a.pose.w * a.pose.h, second = b.pose.w * b.pose.h;
  return (a.side == b.side && shared > INSIDE * fminf(first, second)) ||
         shared >= limit * (first + second - shared);
}

// Sorts as the logit does, and is never 0.
__device__ inline unsigned long long priority(const Row& row) {
  const unsigned bits = __float_as_uint(row.logit + 0.f);
  return (unsigned long long)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~row.order;
}

__device__ inline void append(Row* rows, int* count, int capacity, const Row& row) {
  const int slot = atomicAdd(count, 1);
  if (slot < capacity) rows[slot] = row;
}

// A block for each segment. The best `most` rows go through suppression, and those that are left
// replace the segment's, best first. Under NEVER, a segment within `most` is left unsorted if
// `lazy`. `capacity` is a power of two.
extern "C" __global__ void __launch_bounds__(512)
    survivors(Row* rows, Row* spare, Key* spill, int* counts, const float* limit_at, int capacity,
              int most, int rule, int lazy) {
  __shared__ Key shared[SHARED_KEYS];
  int count = counts[blockIdx.x] < capacity ? counts[blockIdx.x] : capacity;
  if (lazy && count <= most) return;
  const long long start = (long long)blockIdx.x * capacity;
  Row *own = rows + start, *sorted = spare + start;
  int padded = 1;
  while (padded < count) padded *= 2;
  Key* keys = padded <= SHARED_KEYS ? shared : spill + start;
  for (int i = threadIdx.x; i < padded; i += blockDim.x)
    keys[i] = {i < count ? priority(own[i]) : 0, i};
  __syncthreads();

  for (int run = 2; run <= padded; run *= 2)  // bitonic
    for (int gap = run / 2; gap; gap /= 2) {
      for (int pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
        const int i = 2 * pair - (pair & (gap - 1)), j = i + gap;
        const Key a = keys[i], b = keys[j];
        if ((a.priority < b.priority) == !(i & run)) keys[i] = b, keys[j] = a;
      }
      __syncthreads();
    }
  count = count < most ? count : most;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sorted[i] = own[keys[i].index];
  __syncthreads();

  int total = rule == NEVER ? count : 0;
  for (int i = threadIdx.x; i < total; i += blockDim.x) own[i] = sorted[i];
  const float limit = *limit_at;
  for (int i = 0; rule != NEVER && i < count; ++i) {
    if (keys[i].index < 0) continue;  // the same for every thread: only later rows change
    const Row best = sorted[i];
    if (threadIdx.x == 0) own[total] = best;
    ++total;
    for (int j = i + 1 + threadIdx.x; j < count; j += blockDim.x)
      if (keys[j].index >= 0 && beats(best, sorted[j], rule, limit)) keys[j].index = -1;
    __syncthreads();
  }
  if (threadIdx.x == 0) counts[blockIdx.x] = total;
}

// A block for each sorted segment. Writes all frames' rows with no gaps, each frame's best first.
// `header` is [frames, 2], and gets each frame's count in its first column.
extern "C" __global__ void merge(const Row* __restrict__ rows, const int* __restrict__ counts,
                                 int* __restrict__ header, float* __restrict__ out,
                                 int segments_a_frame, int capacity) {
  __shared__ int earlier;
  const int segment = blockIdx.x, first = segment - segment % segments_a_frame;
  if (threadIdx.x == 0) earlier = 0;
  __syncthreads();
  int part = 0;
  for (int s = threadIdx.x; s < first; s += blockDim.x) part += counts[s];
  if (part) atomicAdd(&earlier, part);
  __syncthreads();

  for (int i = threadIdx.x; i < counts[segment]; i += blockDim.x) {
    const Row& row = rows[(long long)segment * capacity + i];
    long long place = earlier + i;
    for (int s = first; s < first + segments_a_frame; ++s) {
      int low = 0, high = s == segment ? 0 : counts[s];
      while (low < high) {  // how many of that segment's come before this row
        const int middle = (low + high) / 2;
        const float other = rows[(long long)s * capacity + middle].logit;
        if (other > row.logit || (other == row.logit && s < segment)) low = middle + 1;
        else high = middle;
      }
      place += low;
    }
    for (int c = 0; c < WIDTH; ++c) out[place * WIDTH + c] = ((const float*)&row)[c];
  }

  if (segment == first && threadIdx.x == 0) {
    int total = 0;
    for (int s = first; s < first + segments_a_frame; ++s) total += counts[s];
    header[first / segments_a_frame * 2] = total;
  }
}

// The public columns of merged rows, with the user's number for each query.
extern "C" __global__ void narrow(const float* __restrict__ rows, const int* __restrict__ ids,
                                  float* __restrict__ out, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float* row = rows + (long long)i * WIDTH;
  for (int c = 0; c < PUBLIC_WIDTH; ++c)
    out[(long long)i * PUBLIC_WIDTH + c] = c == 5 ? (float)ids[(int)row[c]] : row[c];
}
