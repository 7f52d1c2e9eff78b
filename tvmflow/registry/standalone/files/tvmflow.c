/* The functions of tvmflow.h. The files in src/ are parts of this one, so that a program adds a single file. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "tvmflow.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/failing.h"
#include "src/checksum.h"
#include "src/description.h"
#include "src/machine.h"
#include "src/tvm.h"
#include "src/threads.h"
#include "src/sizes.h"

struct tvmflow_model {
  Pile kept, recent; /* What lasts as long as the model, and what lasts until its next call. */
  Description described;
  tvmflow_facts facts;
  DLDevice device;
  TVMFFIAny *weights, *functions, **arguments; /* The last two are by entry. */
};

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

size_t tvmflow_elements(const tvmflow_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
  return count;
}

static void load_weights(tvmflow_model* model, const char* path) {
  const Description* described = &model->described;
  FILE* file = opened(path);
  size_t largest = 0;
  EACH(Weight, weight, described->weights) largest = MAX(largest, bytes_in(&weight->tensor));
  pile = &model->recent;
  char* buffer = taken(largest);
  pile = &model->kept;
  TVMFFIAny* placed = model->weights = taken(described->weights.count * sizeof *placed);
  EACH(Weight, weight, described->weights) {
    size_t bytes = bytes_in(&weight->tensor);
    if (fseeko(file, weight->offset, SEEK_SET) || fread(buffer, 1, bytes, file) != bytes) fail("Can't read %s.", path);
    *placed = allocated(&weight->tensor, model->device);
    send_to(buffer, bytes, *placed++);
  }
}

static void load(tvmflow_model* model, const char* folder, int threads) {
  if (!folder || threads < 0) fail("tvmflow_open takes a folder, and a number of threads that is 0 or more.");
  const Description* described = &model->described;
  read_description(joined(folder, "model.txt"), &model->described);
  require_cpu(described);
  const char* gpu = described->gpus.count ? required_gpu(described) : "";
  const char *library_path = joined(folder, described->library), *weights_path = joined(folder, described->weights_file);
  require_checksum(library_path, described->library_sha256);
  if (described->weights.count) require_checksum(weights_path, described->weights_sha256);

  load_runtime(folder, described->tvm_version, described->gpus.count > 0);
  model->device = (DLDevice){described->gpus.count ? kDLCUDA : kDLCPU, 0};
  TVMFFIAny library = CALL(global("ffi.ModuleLoadFromFile"), text(library_path));
  if (described->pool == OWN_POOL) join_pool(library);
  TVMFFIAny machine = call(function_of(library, "vm_load_executable"), 0, NULL);
  TVMFFIAny devices[] = {number(kDLCUDA), number(0), number(POOLED), number(kDLCPU), number(0), number(POOLED)};
  int skipped = described->gpus.count ? 0 : 3;
  call(function_of(machine, "vm_initialization"), 6 - skipped, devices + skipped);
  if (described->weights.count) load_weights(model, weights_path);

  model->functions = taken(described->entries.count * sizeof *model->functions);
  model->arguments = taken(described->entries.count * sizeof *model->arguments);
  for (int n = 0; n < described->entries.count; n++)
    model->functions[n] = function_of(machine, ((Entry*)described->entries.items)[n].function);
  model->facts = (tvmflow_facts){
      .input_count = ((Entry*)described->entries.items)->inputs.count,
      .output_count = described->results.count,
      .inputs = ((Entry*)described->entries.items)->inputs.items,
      .outputs = described->results.items,
      .threads = MIN(threads ? threads : described->threads, usable_processors()),
      .library_sha256 = described->library_sha256,
      .weights_sha256 = described->weights_sha256,
      .gpu = gpu,
  };
}

/* An entry's tensors are made when it first runs, since a model may have dozens that a program never uses. */
static TVMFFIAny* arguments_of(tvmflow_model* model, const Entry* entry) {
  TVMFFIAny** known = model->arguments + (entry - (Entry*)model->described.entries.items);
  if (!*known) {
    pile = &model->kept;
    TVMFFIAny *arguments = taken((entry->taken.count + entry->weights.count) * sizeof *arguments), *next = arguments;
    EACH(int64_t, input, entry->taken) *next++ = allocated((tvmflow_tensor*)entry->inputs.items + *input, model->device);
    EACH(int64_t, weight, entry->weights) *next++ = model->weights[*weight];
    *known = arguments;
    pile = &model->recent;
  }
  return *known;
}

/* It takes inputs of just the entry's shapes. */
static tvmflow_tensor* run(tvmflow_model* model, const Entry* entry, const tvmflow_tensor* inputs) {
  TVMFFIAny *arguments = arguments_of(model, entry), *next = arguments;
  EACH(int64_t, input, entry->taken) send_to(inputs[*input].data, bytes_in(inputs + *input), *next++);
  TVMFFIAny function = model->functions[entry - (Entry*)model->described.entries.items];
  tvmflow_tensor* returned = taken(entry->returned * sizeof *returned);
  fetch_all(call(function, entry->taken.count + entry->weights.count, arguments), returned, returned + entry->returned);

  for (int n = 0; n < entry->errors.count; n++)
    if (integer_in(returned + entry->flags, n)) fail("%s", ((char**)entry->errors.items)[n]);
  tvmflow_tensor* results = taken(model->facts.output_count * sizeof *results);
  for (int n = 0; n < model->facts.output_count; n++) {
    results[n] = returned[((int64_t*)entry->results.items)[n]];
    results[n].name = model->facts.outputs[n].name, results[n].dtype = model->facts.outputs[n].dtype;
  }
  EACH(Length, length, entry->lengths) {
    tvmflow_tensor* result = results + length->result;
    *result = resized(*result, length->axis, 0, integer_in(returned + length->returned, 0), NULL);
  }
  return results;
}

static const tvmflow_tensor* serve(tvmflow_model* model, const tvmflow_tensor* given) {
  Request request = request_of(&model->described, given);
  use_threads(model->facts.threads, model->described.pool);
  tvmflow_tensor* whole = NULL;
  do {
    const Entry* entry = cheapest_entry(&request);
    whole = with_results(&request, entry, run(model, entry, inputs_for(&request, entry)), whole);
  } while (request.done < request.rows);
  return whole;
}

tvmflow_model* tvmflow_open(const char* folder, int threads) {
  tvmflow_model* volatile model = calloc(1, sizeof(tvmflow_model));
  if (!model) return strcpy(error, OUT_OF_MEMORY), NULL;
  pthread_mutex_lock(&turn);
  pile = &model->kept;
  if (setjmp(failure)) {
    pthread_mutex_unlock(&turn);
    return tvmflow_close(model), NULL;
  }
  load(model, folder, threads);
  clear(&model->recent);
  pthread_mutex_unlock(&turn);
  return model;
}

const tvmflow_tensor* tvmflow_call(tvmflow_model* model, const tvmflow_tensor* inputs) {
  if (!model) return strcpy(error, "tvmflow_call was given no model."), NULL;
  const tvmflow_tensor* volatile outputs = NULL;
  pthread_mutex_lock(&turn);
  Pile last = model->recent; /* An input may be one of the last call's outputs. */
  model->recent = NULL, pile = &model->recent;
  if (!setjmp(failure)) outputs = serve(model, inputs);
  clear(&last);
  pthread_mutex_unlock(&turn);
  return outputs;
}

void tvmflow_close(tvmflow_model* model) {
  if (!model) return;
  pthread_mutex_lock(&turn);
  clear(&model->recent);
  clear(&model->kept);
  pile = &model->kept;
  if (model->facts.inputs && !setjmp(failure)) call(global("vm.builtin.memory_manager.clear"), 0, NULL);
  clear(&model->kept);
  pthread_mutex_unlock(&turn);
  free(model);
}

const tvmflow_facts* tvmflow_describe(const tvmflow_model* model) { return &model->facts; }

const char* tvmflow_error(void) { return error; }
