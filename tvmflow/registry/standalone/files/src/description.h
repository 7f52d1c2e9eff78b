/* model.txt, which says what manifest.json says in a form that needs no parser.
 *
 * After its heading come numbers, texts that start with their length, and lists that start with their count.
 * Each structure's fields stand in the order in which they are declared here.
 */

enum { FORMAT_VERSION = 1 };
enum { EXACT, PAD, SPLIT };
enum { NO_POOL, OWN_POOL, TVMS_POOL };
enum { NO_MASK, FIRST_IS_SHOWN, ANY_IS_SHOWN };

typedef struct { int count; void* items; } List;
#define EACH(Type, item, list) for (Type* item = (list).items; item < (Type*)(list).items + (list).count; item++)

typedef struct { char* name; int64_t word, bit; } Feature;
typedef struct { int64_t lowest, highest, driver; } Gpus;
typedef struct { tvmflow_tensor tensor; int64_t offset; } Weight;
typedef struct { int64_t tensor, axis, factor, offset, fill, mask; } Place; /* `fill` holds an element's bytes. */
typedef struct { int64_t input, value; } Switch;
typedef struct { int64_t result, axis, returned; } Length;

typedef struct {
  char *name, *sizes;
  int64_t way, low, high, multiple, overhead;
  List listed, inputs, outputs, lengths;
} Axis;

typedef struct {
  char* function;
  List inputs, switches, taken, weights;
  int64_t returned, flags; /* How many tensors the function returns, and which of them flags the errors. */
  List results, lengths, errors;
} Entry;

typedef struct {
  char *architecture, *target, *tvm_version, *library, *library_sha256, *weights_file, *weights_sha256;
  int64_t threads, pool, tiles;
  List features, gpus, weights, results, axes, entries;
} Description;

static FILE* source;

static int64_t read_number(void) {
  int64_t number;
  if (fscanf(source, "%" SCNd64, &number) != 1) fail("The model's model.txt can't be read.");
  return number;
}

static char* read_text(void) {
  size_t length = read_number();
  char* text = taken(length);
  if (fgetc(source) != ':' || fread(text, 1, length, source) != length) fail("The model's model.txt can't be read.");
  return text;
}

static void read_numbers(void* numbers, size_t bytes) {
  for (size_t n = 0; n < bytes / sizeof(int64_t); n++) ((int64_t*)numbers)[n] = read_number();
}

static List start_list(size_t item_bytes) {
  int count = read_number();
  return (List){count, taken(count * item_bytes)};
}

/* For items that hold nothing but numbers. */
static List read_list(size_t item_bytes) {
  List list = start_list(item_bytes);
  read_numbers(list.items, list.count * item_bytes);
  return list;
}

static void read_tensor(tvmflow_tensor* tensor) {
  tensor->name = read_text(), tensor->dtype = read_text();
  tensor->width = read_number(), tensor->rank = read_number();
  read_numbers(tensor->shape, tensor->rank * sizeof(int64_t));
}

static List read_tensors(void) {
  List list = start_list(sizeof(tvmflow_tensor));
  EACH(tvmflow_tensor, tensor, list) read_tensor(tensor);
  return list;
}

static void read_axis(Axis* axis) {
  axis->name = read_text(), axis->sizes = read_text();
  axis->way = read_number(), axis->low = read_number(), axis->high = read_number();
  axis->multiple = read_number(), axis->overhead = read_number();
  axis->listed = read_list(sizeof(int64_t));
  axis->inputs = read_list(sizeof(Place)), axis->outputs = read_list(sizeof(Place));
  axis->lengths = read_list(sizeof(int64_t));
}

static void read_entry(Entry* entry) {
  entry->function = read_text(), entry->inputs = read_tensors(), entry->switches = read_list(sizeof(Switch));
  entry->taken = read_list(sizeof(int64_t)), entry->weights = read_list(sizeof(int64_t));
  entry->returned = read_number(), entry->flags = read_number();
  entry->results = read_list(sizeof(int64_t)), entry->lengths = read_list(sizeof(Length));
  entry->errors = start_list(sizeof(char*));
  EACH(char*, message, entry->errors) *message = read_text();
}

/* Nothing is read beyond the heading until the checksum has shown the rest to be as it was written. */
static void read_description(const char* path, Description* model) {
  int version;
  char checksum[65];
  source = opened(path);
  if (fscanf(source, "tvmflow standalone %d %64s", &version, checksum) != 2) damaged(path);
  if (version > FORMAT_VERSION) fail("A newer tvmflow wrote %s. Compile the tvmflow.c that is beside it.", path);
  long start = ftell(source);
  if (!has_checksum(source, checksum) || fseek(source, start, SEEK_SET)) damaged(path);

  model->architecture = read_text(), model->target = read_text(), model->tvm_version = read_text();
  model->library = read_text(), model->library_sha256 = read_text();
  model->weights_file = read_text(), model->weights_sha256 = read_text();
  model->threads = read_number(), model->pool = read_number(), model->tiles = read_number();
  model->features = start_list(sizeof(Feature));
  EACH(Feature, feature, model->features) {
    feature->name = read_text(), feature->word = read_number(), feature->bit = read_number();
  }
  model->gpus = read_list(sizeof(Gpus));
  model->weights = start_list(sizeof(Weight));
  EACH(Weight, weight, model->weights) read_tensor(&weight->tensor), weight->offset = read_number();
  model->results = read_tensors();
  model->axes = start_list(sizeof(Axis));
  EACH(Axis, axis, model->axes) read_axis(axis);
  model->entries = start_list(sizeof(Entry));
  EACH(Entry, entry, model->entries) read_entry(entry);
}
