// The finder between its networks. places.py and verdicts.py in jnn_deploy/engines/finder/ are the
// same on a CPU, and explain the constants. A spot is a Row whose pose is a window.

constexpr int MAX_EXAMPLES = 1024;
constexpr float SHAPE_SLACK = 0.55f, ANGLE_SLACK = 0.7f, LARGEST_STEP = 0.6f;
constexpr float LEAST_LOGIT = -8.f, RIVALS = 0.4f, CEILING = 10.f, PI = 3.14159265f;

struct Traits {
  float fill[2], reach;
  int query, number, unlike;
};

struct Template {
  float window[2], turn;
  int example;
};

__device__ inline float wrapped(float angle) {
  return angle - 2 * PI * floorf((angle + PI) / (2 * PI));
}

__device__ inline int clamped(int value, int length) {
  return value < 0 ? 0 : value < length ? value : length - 1;
}

// A thread for each cell of `logits`, [templates, rows, columns]. `ignored` holds x1, y1, x2, y2.
extern "C" __global__ void peaks(const float* __restrict__ logits,
                                 const Template* __restrict__ table,
                                 const Panel* __restrict__ panels, const float* __restrict__ ignored,
                                 Row* __restrict__ spots, int* count, int capacity, int templates,
                                 int rows, int columns, int sizes, int stride, int panel_count,
                                 int ignored_count, unsigned first_order, float least) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x, cells = rows * columns;
  if (index >= templates * cells || !(logits[index] > least)) return;
  const int kind = index / cells, row = index % cells / columns, column = index % columns;
  const float own = logits[index];
  for (int n = 0; n < sizes; ++n)
    if (logits[index + (n - kind % sizes) * cells] > own) return;
  float total = 0, shift[2] = {};
  for (int dy = -1; dy <= 1; ++dy)
    for (int dx = -1; dx <= 1; ++dx) {
      const float other =
          logits[kind * cells + clamped(row + dy, rows) * columns + clamped(column + dx, columns)];
      if (other > own) return;
      const float weight = expf((other - own) / 2);
      total += weight, shift[0] += weight * dx, shift[1] += weight * dy;
    }
  const float x = (column + 0.5f) * stride, y = (row + 0.5f) * stride;
  for (int n = 0; n < panel_count; ++n) {
    const Panel& panel = panels[n];
    if (x < panel.owned[0] || y < panel.owned[1] || x >= panel.owned[2] || y >= panel.owned[3])
      continue;
    const float scale = 1 << panel.octave, cell = stride * panel.step * scale;
    Row spot = {};
    spot.pose = {((x - panel.box[0]) * panel.step + panel.left) * scale + cell * shift[0] / total,
                 ((y - panel.box[1]) * panel.step + panel.top) * scale + cell * shift[1] / total,
                 table[kind].window[0] * cell, table[kind].window[1] * cell, table[kind].turn};
    for (const float* box = ignored; box < ignored + 4 * ignored_count; box += 4)
      if (spot.pose.x >= box[0] && spot.pose.y >= box[1] && spot.pose.x < box[2] &&
          spot.pose.y < box[3])
        return;
    spot.logit = own, spot.example = table[kind].example, spot.order = first_order + index;
    append(spots, count, capacity, spot);
  }
}

// One thread. Thins the sorted places. `wanted` gets their number, of which `room` are kept.
extern "C" __global__ void worth_a_look(Row* spots, int* count, int* wanted, int room,
                                        int least_places, int own_places, float sure) {
  __shared__ int seen[MAX_EXAMPLES];
  for (int n = 0; n < MAX_EXAMPLES; ++n) seen[n] = 0;
  int total = 0;
  for (int i = 0; i < *count; ++i)
    if (seen[(int)spots[i].example]++ < own_places || i < least_places || spots[i].logit > sure)
      spots[total++] = spots[i];
  *wanted = total;
  *count = total < room ? total : room;
}

// A thread for each crop. Pairs that are not needed repeat the first, which changes nothing.
extern "C" __global__ void candidates(const Row* __restrict__ spots, const int* __restrict__ count,
                                      const float* __restrict__ likeness,
                                      const Traits* __restrict__ traits, int* pair_crops,
                                      int* pair_examples, int first, int crops, int examples,
                                      int rivals) {
  const int crop = blockIdx.x * blockDim.x + threadIdx.x;
  if (crop >= crops) return;
  const bool used = first + crop < *count;
  int* chosen = pair_examples + crop * rivals;
  for (int slot = 0; slot < rivals; ++slot) {
    pair_crops[crop * rivals + slot] = crop;
    chosen[slot] = used ? (int)spots[first + crop].example : 0;
  }
  if (!used) return;
  const Pose window = spots[first + crop].pose;
  const float shape = logf(window.w / window.h), turned = fabsf(wrapped(window.angle));
  for (int slot = 1; slot < rivals; ++slot) {
    float best = -1e30f;
    for (int n = 0; n < examples; ++n) {
      bool fits = likeness[crop * examples + n] > best && turned - traits[n].reach < ANGLE_SLACK &&
                  fabsf(shape - logf(traits[n].fill[0] / traits[n].fill[1])) < SHAPE_SLACK;
      for (int earlier = 0; earlier < slot; ++earlier) fits = fits && chosen[earlier] != n;
      if (fits) best = likeness[crop * examples + n], chosen[slot] = n;
    }
  }
}

__device__ inline Row corrected(const Row& spot, const float* answer, int example, int order) {
  float step[5];
  for (int n = 0; n < 5; ++n) step[n] = fminf(fmaxf(answer[1 + n], -LARGEST_STEP), LARGEST_STEP);
  const Pose& from = spot.pose;
  const float c = cosf(from.angle), s = sinf(from.angle);
  const float across = step[0] * from.w, down = step[1] * from.h;
  Row row = {};
  row.pose = {from.x + across * c + down * s, from.y - across * s + down * c,
              from.w * expf(step[2]), from.h * expf(step[3]), from.angle + step[4]};
  row.logit = answer[0], row.example = example, row.order = order;
  return row;
}

// A thread for each crop. After the first look, each crop's best answer becomes a spot. After the
// `last`, every answer becomes a thing.
extern "C" __global__ void take_answers(const Row* __restrict__ spots,
                                        const int* __restrict__ count,
                                        const float* __restrict__ answers,
                                        const int* __restrict__ pair_examples,
                                        const Traits* __restrict__ traits, Row* __restrict__ out,
                                        int* out_count, int capacity, int first, int crops,
                                        int rivals, int last, float second_look) {
  const int crop = blockIdx.x * blockDim.x + threadIdx.x, own = crop * rivals;
  if (crop >= crops || first + crop >= *count) return;
  int best = own;
  for (int pair = own; pair < own + rivals; ++pair) {
    if (answers[6 * pair] > answers[6 * best]) best = pair;
    if (!last || !(answers[6 * pair] > LEAST_LOGIT)) continue;
    const int example = pair_examples[pair];
    Row row = corrected(spots[first + crop], answers + 6 * pair, example, first * rivals + pair);
    row.pose.w *= traits[example].fill[0], row.pose.h *= traits[example].fill[1];
    row.pose.angle = wrapped(row.pose.angle);
    row.query = traits[example].query, row.example = traits[example].number;
    row.side = 2 * traits[example].query + traits[example].unlike;
    append(out, out_count, capacity, row);
  }
  if (!last && answers[6 * best] > second_look)
    append(out, out_count, capacity,
           corrected(spots[first + crop], answers + 6 * best, pair_examples[best], first + crop));
}

// A thread for each thing: its rivals, the calibration, its box and the threshold.
extern "C" __global__ void judge(const Row* __restrict__ things, const int* __restrict__ count,
                                 const float* __restrict__ conf, Row* __restrict__ out,
                                 int* out_count, int capacity, int exclusive, int left, int top,
                                 int right, int bottom, float gain, float offset) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= *count || things[i].side % 2) return;
  Row row = things[i];
  float rivals = 0;
  for (int j = 0; j < *count; ++j) {
    const bool unlike = things[j].side % 2;
    if ((things[j].query == row.query ? unlike : exclusive && !unlike) &&
        pose_overlap(row.pose, things[j].pose) > RIVALS)
      rivals += expf(fminf(things[j].logit, 60.f));
  }
  row.logit = CEILING * tanhf(((row.logit - log1pf(rivals)) * gain + offset) / CEILING);
  row.score = sigmoid(row.logit), row.order = i;
  Pose& pose = row.pose;
  pose.x += left, pose.y += top;
  const float c = fabsf(cosf(pose.angle)), s = fabsf(sinf(pose.angle));
  const float across = (pose.w * c + pose.h * s) / 2, down = (pose.w * s + pose.h * c) / 2;
  row.box[0] = fmaxf(pose.x - across, left), row.box[2] = fminf(pose.x + across, right);
  row.box[1] = fmaxf(pose.y - down, top), row.box[3] = fminf(pose.y + down, bottom);
  if (row.score > conf[(int)row.query] && row.box[2] > row.box[0] && row.box[3] > row.box[1])
    append(out, out_count, capacity, row);
}
