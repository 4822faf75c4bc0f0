// A head to rows: equations 2 to 6 and the threshold. jnn_deploy/cuda/boxes.py launches it.

// Each pair is x, y. See View.mapping in jnn_deploy/imaging/views.py.
struct Mapping {
  float cell[2], origin[2], least[2], most[2], owned_from[2], owned_to[2];
  int frame;
};

// A thread for each cell from `first` to `last` of `head`, which is [views, examples, anchors, 5,
// rows, columns]. `owners` has each example's query and its number in that.
extern "C" __global__ void decode(const float* __restrict__ head, const float* __restrict__ anchors,
                                  const int* __restrict__ owners,
                                  const Mapping* __restrict__ mappings,
                                  const float* __restrict__ conf, Row* __restrict__ found,
                                  int* counts, int examples, int anchor_count, int rows,
                                  int columns, int segments_a_frame, int capacity, int first,
                                  int last, unsigned first_order) {
  const int index = first + blockIdx.x * blockDim.x + threadIdx.x, cells = rows * columns;
  if (index >= last) return;
  const int plane = index / cells, cell = index % cells, anchor = plane % anchor_count;
  const int example = plane / anchor_count % examples, query = owners[2 * example];
  const float* raw = head + (long long)plane * 5 * cells + cell;
  Row row = {};
  row.logit = raw[4 * cells];
  row.score = sigmoid(row.logit);
  if (!(row.score > conf[query])) return;  // also if NaN

  const Mapping& map = mappings[plane / anchor_count / examples];
  const int corner[2] = {cell % columns, cell / columns};
  float* box = row.box;
  for (int d = 0; d < 2; ++d) {
    const float centre = (sigmoid(raw[d * cells]) + corner[d]) * map.cell[d] + map.origin[d];
    const float side = anchors[(example * anchor_count + anchor) * 2 + d];
    const float half = side * expf(raw[(2 + d) * cells]) * map.cell[d] * 0.5f;
    if (!(centre >= map.owned_from[d] && centre <= map.owned_to[d] && half >= 0)) return;
    box[d] = fminf(fmaxf(centre - half, map.least[d]), map.most[d]);
    box[d + 2] = fminf(fmaxf(centre + half, map.least[d]), map.most[d]);
  }
  row.query = query, row.example = owners[2 * example + 1], row.order = first_order + index;
  row.pose = {(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1], 0};
  const int segment = map.frame * segments_a_frame + query % segments_a_frame;
  append(found + (long long)segment * capacity, counts + segment, capacity, row);
}
