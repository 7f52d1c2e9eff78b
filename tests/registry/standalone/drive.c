/* Calls a model with each request on the standard input, and answers with its outputs or its error. */
#include <stdio.h>
#include <stdlib.h>

#include "tvmflow.h"

int main(int argc, char** argv) {
  tvmflow_close(tvmflow_open(argv[1], 1)); /* What the first model leaves behind must serve the next. */
  tvmflow_model* model = tvmflow_open(argv[1], 0);
  if (!model) return puts(tvmflow_error()), 1;
  const tvmflow_facts* facts = tvmflow_describe(model);
  for (;;) {
    tvmflow_tensor inputs[8] = {0};
    char dtypes[8][16];
    for (int n = 0; n < facts->input_count; n++) {
      tvmflow_tensor* input = inputs + n;
      if (scanf("%15s %zu %d", dtypes[n], &input->width, &input->rank) != 3) return tvmflow_close(model), 0;
      for (int axis = 0; axis < input->rank; axis++) scanf("%ld", input->shape + axis);
      getchar();
      void* data = malloc(tvmflow_elements(input) * input->width);
      fread(data, input->width, tvmflow_elements(input), stdin);
      input->dtype = dtypes[n], input->data = data;
    }
    const tvmflow_tensor* outputs = tvmflow_call(model, inputs);
    puts(outputs ? "" : tvmflow_error());
    for (int n = 0; outputs && n < facts->output_count; n++) {
      printf("%s", outputs[n].dtype);
      for (int axis = 0; axis < outputs[n].rank; axis++) printf(" %ld", outputs[n].shape[axis]);
      puts("");
      fwrite(outputs[n].data, outputs[n].width, tvmflow_elements(outputs + n), stdout);
    }
    fflush(stdout);
    for (int n = 0; n < facts->input_count; n++) free((void*)inputs[n].data);
  }
}
