/* Whether this machine can run the model. It is asked before any of the model's code is loaded. */

#define CANT_RUN "This model can't run here: it was built for %s, and "
#define REBUILD ". Make a version for this machine with `tvmflow rebuild`, and export that."

enum { FEATURE_WORDS = 9 };

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#define ARCHITECTURE "x86_64"

static void read_features(uint64_t words[FEATURE_WORDS]) {
  unsigned a, b, c, d;
  if (__get_cpuid(1, &a, &b, &c, &d)) words[0] = c, words[1] = d;
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) words[2] = b, words[3] = c, words[4] = d;
  if (__get_cpuid_count(7, 1, &a, &b, &c, &d)) words[5] = a, words[6] = d;
  if (__get_cpuid(0x80000001, &a, &b, &c, &d)) words[7] = c;
  if (words[0] >> 27 & 1) { /* Which registers the system saves for a process. */
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    words[8] = a;
  }
}

static int is_granted_tiles(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  return !syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA);
}

#elif defined(__aarch64__)
#include <sys/auxv.h>
#define ARCHITECTURE "aarch64"

static void read_features(uint64_t words[FEATURE_WORDS]) { words[0] = getauxval(AT_HWCAP), words[1] = getauxval(AT_HWCAP2); }

static int is_granted_tiles(void) { return 0; }

#else
#error "A standalone model runs on x86-64 or aarch64. Set CC to a compiler for the model's machine."
#endif

static void require_cpu(const Description* model) {
  if (strcmp(model->architecture, ARCHITECTURE))
    fail(CANT_RUN "this program is for " ARCHITECTURE REBUILD, model->architecture);
  uint64_t words[FEATURE_WORDS] = {0};
  read_features(words);
  char missing[1024] = "", *end = missing;
  const char* last = "";
  EACH(Feature, feature, model->features) {
    if (words[feature->word] >> feature->bit & 1 || !strcmp(last, feature->name)) continue;
    end += sprintf(end, "%s%s", *last ? ", " : "", feature->name);
    last = feature->name;
  }
  if (*missing) fail(CANT_RUN "this CPU lacks %s" REBUILD, model->target, missing);
  if (model->tiles && !is_granted_tiles())
    fail(CANT_RUN "Linux denies the tile registers of the matrix unit, AMX" REBUILD, model->target);
}

/* Returns the name of the first GPU. The numbers and functions are those of CUDA's cuda.h. */
static const char* required_gpu(const Description* model) {
  enum { MAJOR = 75, MINOR = 76, NAME_BYTES = 256 };
  void* cuda = dlopen("libcuda.so.1", RTLD_NOW);
  if (!cuda) fail(CANT_RUN "no NVIDIA driver is installed.", model->target);
  int (*start)(unsigned) = dlsym(cuda, "cuInit"), (*release)(int*) = dlsym(cuda, "cuDriverGetVersion");
  int (*attribute)(int*, int, int) = dlsym(cuda, "cuDeviceGetAttribute");
  int (*name_of)(char*, int, int) = dlsym(cuda, "cuDeviceGetName");
  int driver, major, minor;
  char* name = taken(NAME_BYTES);
  if (start(0) || release(&driver) || attribute(&major, MAJOR, 0) || attribute(&minor, MINOR, 0) ||
      name_of(name, NAME_BYTES, 0))
    fail(CANT_RUN "the driver shows no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.", model->target);
  EACH(Gpus, gpus, model->gpus) {
    if (10 * major + minor < gpus->lowest || 10 * major + minor > gpus->highest) continue;
    if (driver >= gpus->driver) return name;
    fail(CANT_RUN "needs CUDA %d.%d, but the driver is for CUDA %d.%d" REBUILD, model->target,
         (int)gpus->driver / 1000, (int)gpus->driver % 1000 / 10, driver / 1000, driver % 1000 / 10);
  }
  fail(CANT_RUN "this GPU has compute capability %d.%d" REBUILD, model->target, major, minor);
}
