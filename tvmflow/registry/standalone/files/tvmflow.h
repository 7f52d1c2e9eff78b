/* Runs a model that `tvmflow export --standalone` wrote. Compile tvmflow.c as C, and link with -ldl -pthread.
 *
 * One copy of it serves any number of exported folders. No function ends the process: each returns its error.
 */
#ifndef TVMFLOW_H
#define TVMFLOW_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TVMFLOW_MOST_AXES = 16 };

typedef struct tvmflow_model tvmflow_model;

/* Its elements lie in row-major order, without gaps. */
typedef struct {
  const char* name;
  const char* dtype; /* As numpy names it, such as "float32". */
  size_t width;      /* The bytes of one element. */
  int rank;
  int64_t shape[TVMFLOW_MOST_AXES];
  const void* data;
} tvmflow_tensor;

typedef struct {
  int input_count, output_count;
  const tvmflow_tensor* inputs;  /* With shapes that the model takes, and no data. */
  const tvmflow_tensor* outputs; /* With the names and types alone. */
  int threads;
  const char *library_sha256, *weights_sha256;
  const char* gpu; /* Its name. It is empty for a model that runs on the CPU. */
} tvmflow_facts;

/* Checks the machine and the files, and loads the model. It returns NULL if it can't.
 * With 0 threads, the model takes as many as it was tuned for, but at most one for each processor. */
tvmflow_model* tvmflow_open(const char* folder, int threads);

const tvmflow_facts* tvmflow_describe(const tvmflow_model* model);

/* Takes a tensor for each input, in order, and reads its dtype, rank, shape and data. It returns a tensor for
 * each output, or NULL on an error. They stay valid until this model's next call, so threads that share a
 * model must take turns. Calls of different models wait for each other. */
const tvmflow_tensor* tvmflow_call(tvmflow_model* model, const tvmflow_tensor* inputs);

void tvmflow_close(tvmflow_model* model);

/* Says why this thread's last tvmflow_open or tvmflow_call returned NULL. */
const char* tvmflow_error(void);

size_t tvmflow_elements(const tvmflow_tensor* tensor);

#ifdef __cplusplus
}
#endif
#endif
