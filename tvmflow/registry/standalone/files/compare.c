/* Runs the model on the inputs in cases.bin, compares its outputs with the reference's, and times it.
 *
 *     compare [THREADS]
 *
 * It writes result.json, and ends with 0 if the outputs agree and with 1 if they don't. If the model can't run
 * at all, it writes nothing and ends with 3.
 */
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tvmflow.h"

enum { MOST_ROUNDS = 1000 };
static const double TIMING_SECONDS = 2;
static const char RESULT[] = "result.json";

/* Each error is a share of its value's scale. A quantised model may exceed `tolerance` within the other two. */
typedef struct { tvmflow_tensor values; const double* scales; double tolerance, largest, typical; } Expected;
typedef struct { int is_timed; tvmflow_tensor* inputs; Expected* outputs; } Case;
typedef struct { double error; char problem[200]; } Verdict;

static FILE* cases_file;

static _Noreturn void stop(const char* problem) {
  fprintf(stderr, "Error: %s\n", problem);
  exit(3);
}

static void* room_for(size_t count, size_t bytes) {
  void* room = calloc(count + 1, bytes);
  if (!room) stop("Memory has run out.");
  return room;
}

static void* read_into(void* room, size_t bytes) {
  if (fread(room, 1, bytes, cases_file) != bytes) stop("cases.bin is cut short. Copy the folder again.");
  return room;
}

static int64_t read_number(void) { return *(int64_t*)read_into(&(int64_t){0}, sizeof(int64_t)); }

static double read_real(void) { return *(double*)read_into(&(double){0}, sizeof(double)); }

static tvmflow_tensor read_tensor(tvmflow_tensor tensor) {
  read_into(tensor.shape, tensor.rank * sizeof(int64_t));
  size_t count = tvmflow_elements(&tensor);
  tensor.data = read_into(room_for(count, tensor.width), count * tensor.width);
  return tensor;
}

static Case read_case(const tvmflow_facts* facts) {
  Case one = {read_number(), room_for(facts->input_count, sizeof(tvmflow_tensor)), room_for(facts->output_count, sizeof(Expected))};
  for (int n = 0; n < facts->input_count; n++) one.inputs[n] = read_tensor(facts->inputs[n]);
  for (Expected* output = one.outputs; output < one.outputs + facts->output_count; output++) {
    output->values = read_tensor(facts->outputs[output - one.outputs]);
    size_t count = tvmflow_elements(&output->values);
    output->scales = read_into(room_for(count, sizeof(double)), count * sizeof(double));
    output->tolerance = read_real(), output->largest = read_real(), output->typical = read_real();
  }
  return one;
}

static double of_float16(unsigned bits) {
  unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent == 31 ? (fraction ? NAN : INFINITY) : exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

/* A long double holds every 64-bit integer exactly. */
static long double value_in(const tvmflow_tensor* tensor, size_t index) {
  union { uint64_t bits; float single; double wide; } element = {0};
  memcpy(&element, (const char*)tensor->data + index * tensor->width, tensor->width);
  int unused = 64 - 8 * tensor->width;
  if (!strcmp(tensor->dtype, "float32")) return element.single;
  if (!strcmp(tensor->dtype, "float64")) return element.wide;
  if (!strcmp(tensor->dtype, "float16")) return of_float16(element.bits);
  if (!strcmp(tensor->dtype, "bfloat16")) return element.bits <<= 16, element.single;
  if (*tensor->dtype == 'i') return (int64_t)(element.bits << unused) >> unused;
  return element.bits;
}

static void compare(const tvmflow_tensor* actual, const Expected* expected, Verdict* verdict) {
  if (*verdict->problem) return;
  if (actual->rank != expected->values.rank || memcmp(actual->shape, expected->values.shape, actual->rank * sizeof(int64_t))) {
    verdict->error = NAN;
    strcpy(verdict->problem, "its shape isn't the reference's");
    return;
  }
  size_t count = tvmflow_elements(actual), wrong = 0, first = 0;
  double largest = 0, squares = 0;
  for (size_t n = 0; n < count; n++) {
    long double found = value_in(actual, n), wanted = value_in(&expected->values, n);
    if (found == wanted || (isnan(found) && isnan(wanted)) || isinf(expected->scales[n])) continue;
    double difference = isfinite(found) && isfinite(wanted) ? fabsl(found - wanted) : INFINITY;
    double share = difference / expected->scales[n];
    verdict->error = fmax(verdict->error, difference);
    largest = fmax(largest, share), squares += share * share;
    if (share > expected->tolerance && !wrong++) first = n;
  }
  if (wrong && !(largest <= expected->largest && sqrt(squares / count) <= expected->typical))
    snprintf(verdict->problem, sizeof verdict->problem, "%zu of %zu values differ; the first, at %zu, is %.9Lg and should be %.9Lg",
             wrong, count, first, value_in(actual, first), value_in(&expected->values, first));
}

static const tvmflow_tensor* outputs_for(tvmflow_model* model, const Case* one) {
  const tvmflow_tensor* outputs = tvmflow_call(model, one->inputs);
  if (!outputs) stop(tvmflow_error());
  return outputs;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static int ascending(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }

/* A round calls each entry once, and its time is their mean. */
static double median_seconds(tvmflow_model* model, const Case* cases, int count, int* rounds) {
  static double times[MOST_ROUNDS];
  for (double end = now() + TIMING_SECONDS; *rounds < MOST_ROUNDS && (!*rounds || now() < end); ++*rounds) {
    int calls = 0;
    double start = now();
    for (int n = 0; n < count; n++)
      if (cases[n].is_timed) outputs_for(model, cases + n), calls++;
    times[*rounds] = (now() - start) / calls;
  }
  qsort(times, *rounds, sizeof *times, ascending);
  return times[*rounds / 2];
}

/* An Arm board has no brand among its CPU's facts, but a name of its own. */
static const char* device_name(const tvmflow_facts* facts) {
  static char line[256], name[256] = "an unnamed CPU";
  if (*facts->gpu) return facts->gpu;
  FILE* file = fopen("/proc/device-tree/model", "r");
  if (file && fgets(name, sizeof name, file)) return name;
  file = fopen("/proc/cpuinfo", "r");
  while (file && fgets(line, sizeof line, file) && sscanf(line, "model name : %255[^\n]", name) != 1) {}
  return name;
}

static void write_text(FILE* file, const char* key, const char* text) {
  fprintf(file, "\"%s\": \"", key);
  for (const unsigned char* letter = (const unsigned char*)text; *letter; letter++)
    fprintf(file, *letter < ' ' || *letter > '~' || strchr("\"\\", *letter) ? "\\u%04x" : "%c", *letter);
  fprintf(file, "\", ");
}

int main(int argc, char** argv) {
  remove(RESULT);
  tvmflow_model* model = tvmflow_open(".", argc > 1 ? atoi(argv[1]) : 0);
  if (!model) stop(tvmflow_error());
  const tvmflow_facts* facts = tvmflow_describe(model);
  char library[65] = "", weights[65] = "", reference[33] = "";
  if (!(cases_file = fopen("cases.bin", "rb"))) stop("cases.bin is missing. Copy the folder again.");
  read_into(library, 64), read_into(weights, 64), read_into(reference, 32);
  if (strcmp(library, facts->library_sha256) || strcmp(weights, facts->weights_sha256))
    stop("cases.bin belongs to another model. Copy the folder again.");

  int count = read_number(), agrees = 1, rounds = 0;
  Case* cases = room_for(count, sizeof *cases);
  Verdict* verdicts = room_for(facts->output_count, sizeof *verdicts);
  for (Case* one = cases; one < cases + count; one++) {
    *one = read_case(facts);
    const tvmflow_tensor* outputs = outputs_for(model, one);
    for (int n = 0; n < facts->output_count; n++) {
      compare(outputs + n, one->outputs + n, verdicts + n);
      free((void*)one->outputs[n].values.data), free((void*)one->outputs[n].scales);
    }
  }
  for (int n = 0; n < facts->output_count; n++) {
    if (*verdicts[n].problem) printf("The output '%s' is wrong: %s.\n", facts->outputs[n].name, verdicts[n].problem), agrees = 0;
    else printf("The output '%s' agrees in all %d cases, within %.2g.\n", facts->outputs[n].name, count, verdicts[n].error);
  }
  double seconds = agrees ? median_seconds(model, cases, count, &rounds) : 0;
  const char* device = device_name(facts);
  if (agrees) printf("A call takes %.4g ms on %s.\n", 1e3 * seconds, device);

  FILE* file = fopen(RESULT, "w");
  if (!file) stop("result.json can't be written in this folder.");
  fprintf(file, "{\"format_version\": 1,\n");
  write_text(file, "library_sha256", library), write_text(file, "weights_sha256", weights);
  write_text(file, "reference", reference), write_text(file, "device", device);
  fprintf(file, "\n\"threads\": %d, \"cases\": %d, \"rounds\": %d, \"seconds\": %.9g,\n\"outputs\": [", facts->threads, count, rounds, seconds);
  for (int n = 0; n < facts->output_count; n++) {
    fprintf(file, "%s\n{", n ? "," : "");
    write_text(file, "problem", verdicts[n].problem);
    fprintf(file, isfinite(verdicts[n].error) ? "\"error\": %.9g}" : "\"error\": null}", verdicts[n].error);
  }
  fprintf(file, "]}\n");
  if (fclose(file)) stop("result.json can't be written in this folder.");
  printf("To record this on the version, take %s to a machine with tvmflow and run:\n", RESULT);
  printf("tvmflow verify MODEL_URI --result %s\n", RESULT);
  tvmflow_close(model);
  return !agrees;
}
