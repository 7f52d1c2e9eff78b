/* Serving a caller's sizes with the model's entries: by padding the inputs, or by splitting them. */

typedef struct {
  const Description* model;
  int count;
  tvmflow_tensor* inputs;
  const Axis* split;
  int64_t rows, done; /* Along the axis that is split. Without one, there is a single row. */
} Request;

static int64_t integer_in(const tvmflow_tensor* tensor, size_t index) {
  const char* element = (const char*)tensor->data + index * tensor->width;
  uint64_t bits = 0;
  memcpy(&bits, element, tensor->width);
  int unused = tensor->dtype && *tensor->dtype == 'u' ? 0 : 64 - 8 * tensor->width;
  return (int64_t)(bits << unused) >> unused;
}

static int64_t size_in(const Axis* axis, const tvmflow_tensor* inputs) {
  const Place* first = axis->inputs.items;
  return inputs[first->tensor].shape[first->axis] - first->offset;
}

static int64_t extent(const Place* place, int64_t size) { return place->factor * size + place->offset; }

/* Around an axis, a tensor is so many blocks, in which each step along the axis is so many bytes. */
static size_t blocks_before(const tvmflow_tensor* tensor, int axis) {
  tvmflow_tensor outer = *tensor;
  return outer.rank = axis, tvmflow_elements(&outer);
}

static size_t step_along(const tvmflow_tensor* tensor, int axis) {
  size_t bytes = tensor->width;
  while (++axis < tensor->rank) bytes *= tensor->shape[axis];
  return bytes;
}

/* Takes `count` steps from `start` on. Beyond the end comes `fill` or, without one, the last step again. */
static tvmflow_tensor resized(tvmflow_tensor from, int axis, int64_t start, int64_t count, const int64_t* fill) {
  tvmflow_tensor to = from;
  if (!start && count == from.shape[axis]) return to;
  to.shape[axis] = count;
  size_t step = step_along(&from, axis), real = MIN(count, from.shape[axis] - start);
  char* next = taken(bytes_in(&to));
  to.data = next;
  for (size_t block = 0; block < blocks_before(&from, axis); block++, next += count * step) {
    if (real && step) memcpy(next, (const char*)from.data + (block * from.shape[axis] + start) * step, real * step);
    for (size_t at = real * step; at < count * step; at += fill ? from.width : step) {
      if (fill) memcpy(next + at, fill, from.width);
      else if (real) memcpy(next + at, next + at - step, step);
    }
  }
  return to;
}

static const char* shape_text(const tvmflow_tensor* tensor) {
  char *whole = taken(24 * TVMFLOW_MOST_AXES), *end = whole + sprintf(whole, "(");
  for (int axis = 0; axis < tensor->rank; axis++) end += sprintf(end, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  return strcat(whole, ")");
}

static void require_size(const Axis* axis, const tvmflow_tensor* inputs) {
  int64_t size = size_in(axis, inputs);
  const tvmflow_tensor* first = inputs + ((Place*)axis->inputs.items)->tensor;
  EACH(Place, place, axis->inputs) {
    if (inputs[place->tensor].shape[place->axis] == extent(place, size)) continue;
    fail("The inputs disagree on %s: '%s' has the shape %s, and '%s' has %s.", axis->name, first->name,
         shape_text(first), inputs[place->tensor].name, shape_text(inputs + place->tensor));
  }
  int is_taken = !axis->listed.count && axis->low <= size && size <= axis->high && size % axis->multiple == 0;
  EACH(int64_t, listed, axis->listed) is_taken |= *listed == size;
  if (!is_taken) fail("The model takes %s, but '%s' has %" PRId64 " there.", axis->sizes, first->name, size);
}

static Request request_of(const Description* model, const tvmflow_tensor* given) {
  List specs = ((Entry*)model->entries.items)->inputs;
  Request request = {model, specs.count, taken(specs.count * sizeof *given), NULL, 1, 0};
  if (specs.count && !given) fail("tvmflow_call was given no inputs.");
  for (int n = 0; n < specs.count; n++) {
    tvmflow_tensor *spec = (tvmflow_tensor*)specs.items + n, *input = request.inputs + n;
    *input = given[n], input->name = spec->name, input->width = spec->width;
    if (!input->dtype || strcmp(input->dtype, spec->dtype))
      fail("The input '%s' must be %s, but %s was given.", spec->name, spec->dtype, input->dtype ? input->dtype : "no type");
    if (input->rank != spec->rank) fail("The input '%s' must have %d axes, not %d.", spec->name, spec->rank, input->rank);
    if (!input->data && tvmflow_elements(input)) fail("The input '%s' has no data.", spec->name);
  }
  EACH(Axis, axis, model->axes) {
    require_size(axis, request.inputs);
    if (axis->way == SPLIT) request.split = axis, request.rows = size_in(axis, request.inputs);
  }
  return request;
}

static int way_of(const Description* model, int input, int along) {
  EACH(Axis, axis, model->axes)
    EACH(Place, place, axis->inputs) if (place->tensor == input && place->axis == along) return axis->way;
  return EXACT;
}

/* Returns the first input whose shape the entry doesn't serve, or NULL. */
static const tvmflow_tensor* misfit(const Request* request, const Entry* entry) {
  for (int n = 0; n < request->count; n++) {
    for (int along = 0; along < request->inputs[n].rank; along++) {
      int64_t given = request->inputs[n].shape[along], own = ((tvmflow_tensor*)entry->inputs.items)[n].shape[along];
      int way = way_of(request->model, n, along);
      if (way == EXACT ? given != own : way == PAD && given > own) return request->inputs + n;
    }
  }
  return NULL;
}

static int64_t rows_of(const Request* request, const Entry* entry) {
  return request->split ? size_in(request->split, entry->inputs.items) : 1;
}

static const Entry* cheapest_entry(const Request* request) {
  const Entry *best = NULL, *fitting = NULL, *first = request->model->entries.items;
  double least = 0;
  EACH(Entry, entry, request->model->entries) {
    if (misfit(request, entry)) continue;
    fitting = entry;
    int is_switched = 1;
    EACH(Switch, one, entry->switches) is_switched &= integer_in(request->inputs + one->input, 0) == one->value;
    double cost = 1;
    EACH(Axis, axis, request->model->axes) cost *= size_in(axis, entry->inputs.items);
    int64_t runs = (MAX(request->rows - request->done, 1) - 1) / rows_of(request, entry) + 1;
    cost = runs * (cost + (request->split ? request->split->overhead : 0));
    if (is_switched && (!best || cost < least)) best = entry, least = cost;
  }
  if (!best && fitting)
    fail("The model wasn't compiled for this value of '%s' with these shapes.",
         request->inputs[((Switch*)fitting->switches.items)->input].name);
  if (best) return best;
  const tvmflow_tensor* wrong = misfit(request, first);
  fail("The input '%s' has the shape %s, which the model doesn't take. One that it takes is %s.", wrong->name,
       shape_text(wrong), shape_text((tvmflow_tensor*)first->inputs.items + (wrong - request->inputs)));
}

/* A float's two zeros are equal, though their bytes aren't. */
static int holds_fill(const tvmflow_tensor* tensor, size_t index, int64_t fill) {
  uint64_t bits = 0, sign = strstr(tensor->dtype, "float") && !fill ? (uint64_t)1 << (8 * tensor->width - 1) : 0;
  memcpy(&bits, (const char*)tensor->data + index * tensor->width, tensor->width);
  return (bits & ~sign) == (uint64_t)fill;
}

static int hides_a_row(const tvmflow_tensor* mask, const Place* place) {
  size_t inner = step_along(mask, place->axis) / mask->width, length = mask->shape[place->axis];
  size_t watched = place->mask == FIRST_IS_SHOWN ? MIN(length, 1) : length;
  for (size_t row = 0; row < blocks_before(mask, place->axis) * inner; row++) {
    size_t hidden = 0;
    while (hidden < watched && holds_fill(mask, (row / inner * length + hidden) * inner + row % inner, place->fill)) hidden++;
    if (hidden == watched && (watched || place->mask == ANY_IS_SHOWN)) return 1;
  }
  return 0;
}

static void require_harmless_padding(const Axis* axis, const tvmflow_tensor* inputs) {
#define HARMFUL "The model pads %s, and that would change its results here, since "
  EACH(int64_t, input, axis->lengths) {
    for (size_t n = 0; n < tvmflow_elements(inputs + *input); n++)
      if (integer_in(inputs + *input, n) > size_in(axis, inputs))
        fail(HARMFUL "'%s' counts more places than were given.", axis->name, inputs[*input].name);
  }
  EACH(Place, place, axis->inputs) {
    if (place->mask != NO_MASK && hides_a_row(inputs + place->tensor, place))
      fail(HARMFUL "a row of '%s' hides %s.", axis->name, inputs[place->tensor].name,
           place->mask == FIRST_IS_SHOWN ? "its first place" : "all of its places");
  }
}

static const tvmflow_tensor* inputs_for(const Request* request, const Entry* entry) {
  tvmflow_tensor* inputs = memcpy(taken(request->count * sizeof *inputs), request->inputs, request->count * sizeof *inputs);
  /* The rows are taken first, so that only they are padded. A row of zeros might be refused, so the last repeats. */
  if (request->split) EACH(Place, place, request->split->inputs) {
    int64_t start = place->factor * request->done, count = extent(place, rows_of(request, entry));
    inputs[place->tensor] = resized(inputs[place->tensor], place->axis, start, count, NULL);
  }
  EACH(Axis, axis, request->model->axes) {
    int64_t compiled = size_in(axis, entry->inputs.items);
    if (axis->way != PAD || compiled == size_in(axis, request->inputs)) continue;
    require_harmless_padding(axis, request->inputs);
    EACH(Place, place, axis->inputs)
      inputs[place->tensor] = resized(inputs[place->tensor], place->axis, 0, extent(place, compiled), &place->fill);
  }
  return inputs;
}

/* Cuts the padding off one run's results, and adds them to those of the runs before it. */
static tvmflow_tensor* with_results(Request* request, const Entry* entry, tvmflow_tensor* own, tvmflow_tensor* whole) {
  int64_t start = request->done, rows = MIN(rows_of(request, entry), request->rows - start);
  request->done += rows;
  EACH(Axis, axis, request->model->axes) {
    int64_t size = axis == request->split ? rows : size_in(axis, request->inputs);
    if (size == size_in(axis, entry->inputs.items)) continue;
    EACH(Place, place, axis->outputs) {
      tvmflow_tensor* result = own + place->tensor;
      *result = resized(*result, place->axis, 0, MIN(extent(place, size), result->shape[place->axis]), NULL);
    }
  }
  if (rows == request->rows) return own;
  EACH(Place, place, request->split->outputs) {
    tvmflow_tensor* part = own + place->tensor;
    if (!whole) {
      *part = resized(*part, place->axis, 0, extent(place, request->rows), &(int64_t){0});
      continue;
    }
    tvmflow_tensor* all = whole + place->tensor;
    size_t step = step_along(all, place->axis), blocks = blocks_before(all, place->axis), bytes = place->factor * rows * step;
    if (bytes_in(part) != blocks * bytes) fail("The parts of '%s' differ in shape, so they can't be joined.", all->name);
    for (size_t block = 0; block < blocks; block++) {
      size_t at = (block * all->shape[place->axis] + place->factor * start) * step;
      memcpy((char*)all->data + at, (const char*)part->data + block * bytes, bytes);
    }
  }
  return whole ? whole : own;
}
