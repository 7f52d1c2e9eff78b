/* Errors and memory. `fail` jumps back to the public function, and all that was taken lies on a pile.
 * One thread at a time runs this code, under the lock in tvmflow.c. */

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define OUT_OF_MEMORY "Memory has run out."

typedef struct Item {
  struct Item* below;
  void* thing;
  void (*release)(void*);
}* Pile;

static _Thread_local char error[2048];
static jmp_buf failure;
static Pile* pile;

static _Noreturn __attribute__((format(printf, 1, 2))) void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(error, sizeof error, format, values);
  va_end(values);
  longjmp(failure, 1);
}

static void* piled(void* thing, void (*release)(void*)) {
  Pile item = thing ? malloc(sizeof *item) : NULL;
  if (!item && thing) release(thing);
  if (!item) fail(OUT_OF_MEMORY);
  *item = (struct Item){*pile, thing, release};
  *pile = item;
  return thing;
}

static void clear(Pile* items) {
  for (Pile item; (item = *items); free(item)) {
    *items = item->below;
    item->release(item->thing);
  }
}

static void* taken(size_t bytes) { return piled(calloc(bytes + 1, 1), free); }

static void* taken_unset(size_t bytes) { return piled(malloc(bytes + 1), free); }

static char* joined(const char* folder, const char* name) {
  char* path = taken(strlen(folder) + strlen(name) + 3);
  sprintf(path, "%s/%s", *folder ? folder : ".", name);
  return path;
}

static void close_file(void* file) { fclose(file); }

static FILE* opened(const char* path) {
  FILE* file = fopen(path, "rbe");
  if (!file) fail("Can't open %s: %s. Name the folder of `tvmflow export --standalone`.", path, strerror(errno));
  return piled(file, close_file);
}

static size_t bytes_in(const tvmflow_tensor* tensor) { return tvmflow_elements(tensor) * tensor->width; }
