/* Runs the model on zeros, and prints the shapes of its outputs:   make example && ./example [FOLDER] */
#include <stdio.h>
#include <stdlib.h>

#include "tvmflow.h"

int main(int argc, char** argv) {
  tvmflow_model* model = tvmflow_open(argc > 1 ? argv[1] : ".", 0);
  if (!model) return fprintf(stderr, "Error: %s\n", tvmflow_error()), 1;

  const tvmflow_facts* facts = tvmflow_describe(model);
  tvmflow_tensor* inputs = (tvmflow_tensor*)calloc(facts->input_count + 1, sizeof *inputs);
  for (int n = 0; n < facts->input_count; n++) {
    inputs[n] = facts->inputs[n]; /* For another size, change its shape. */
    inputs[n].data = calloc(tvmflow_elements(&inputs[n]) + 1, inputs[n].width);
  }

  const tvmflow_tensor* outputs = tvmflow_call(model, inputs);
  if (!outputs) fprintf(stderr, "Error: %s\n", tvmflow_error());
  for (int n = 0; outputs && n < facts->output_count; n++) {
    printf("%s %s (", outputs[n].name, outputs[n].dtype);
    for (int axis = 0; axis < outputs[n].rank; axis++) printf("%s%ld", axis ? ", " : "", (long)outputs[n].shape[axis]);
    printf(")\n");
  }

  for (int n = 0; n < facts->input_count; n++) free((void*)inputs[n].data);
  free(inputs);
  tvmflow_close(model);
  return !outputs;
}
