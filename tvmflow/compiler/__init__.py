"""All that touches TVM's compiler. It runs in workers, which enter by `dispatch.handle`.

A model goes through the folders in this order:

1. `frontend` imports it as a Relax module: `sources.import_entries`.
2. `lowering` cuts it into unscheduled kernels and their tasks. `pipeline.lower_imported`, beside this file,
   lists all of those passes in order.
3. `schedules` constructs a kernel's schedule from its structure: `construct.construct`.
4. `search` proposes further schedules with MetaSchedule: `propose.propose`.
5. `codegen` applies schedules, generates code and links it: `kernel.build_kernel` for one candidate, and
   `model.compile_model` for the whole model.
6. `measure` times them: `kernel.measure_kernel` and `model_timing.time_model`.
7. `check` compares the compiled model with a reference: `model_check.check_model`.
8. `rpc` does the work of those two on another device: `on_device.run_on_device`.

They all read `target`, which says what the code is for: `describe.describe_target`. `workload` turns kernels
and traces into the plain data of jobs, and `external` serves users' own MetaSchedule scripts.
"""
