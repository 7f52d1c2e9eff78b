"""Logs in the layouts that TVM's tuners write."""

import json

RULE = "-" * 110
HEADER = " ID | Name | FLOP | Weight | Speed (GFLOPS) | Latency (us) | Weighted Latency (us) | Trials | Done "
TABLE = f"""\
{HEADER}
{RULE}
  0 | fused_conv2d_add_relu |  4000000 |      2 |        20.0000 |     200.0000 |     400.0000 |     64 |    Y
  1 | fused_reshape2_split1 |        1 |      1 |            N/A |          N/A |          N/A |      0 |    Y
{RULE}
Total trials: 64
Total latency (us): 400
"""
SUMMARIES = "".join(
    f"""\
2025-03-01 10:00:{second} [INFO] [evolutionary_search.cc:533] Sample-Init-Population summary:
Postproc #0 [meta_schedule.DisallowDynamicLoop(0x55d0c0a8)]: 0 failure(s)
Postproc #1 [meta_schedule.VerifyGPUCode(0x55d0c1b8)]: {failures} failure(s)
"""
    for second, failures in ((41, 512), (42, 1024))
)
CONSOLE = f"""\
2025-03-01 10:00:00 [INFO] [task_scheduler.cc:159] Initializing Task #0: "fused_conv2d_add_relu"
2025-03-01 10:00:01 [INFO] [task_scheduler.cc:159] Initializing Task #1: "fused_reshape2_split1"
2025-03-01 10:00:01 [INFO] [task_scheduler.cc:159] Initializing Task #2: "softmax"
2025-03-01 10:00:02 [INFO] [task_scheduler.cc:180] TaskScheduler picks Task #1: "fused_reshape2_split1"
2025-03-01 10:00:09 [INFO] [task_scheduler.cc:180] TaskScheduler picks Task #0: "fused_conv2d_add_relu"
2025-03-01 10:00:10 [INFO] [task_scheduler.cc:193] Sending 64 sample(s) to builder
2025-03-01 10:00:50 [INFO] [task_scheduler.cc:201] Build errors: 3 sample(s)
2025-03-01 10:01:30 [INFO] [task_scheduler.cc:320]
{HEADER}
  0 | fused_conv2d_add_relu |  4000000 |      2 |        20.0000 |     200.0000 |     400.0000 |     64 |    Y
  1 | fused_reshape2_split1 |        1 |      1 |            N/A |          N/A |          N/A |      0 |    Y
  2 |               softmax |     4000 |      1 |            N/A |          N/A |          N/A |      0 |    Y
"""


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def autotvm_row(tile, costs, error=0, stamp=1_600_000_000.0):
    tensors = [["TENSOR", [1, 3, 48, 48], "float32"], ["TENSOR", [4, 3, 3, 3], "float32"]]
    entity = [["tile_ow", "sp", [-1, tile]], ["unroll_kw", "ot", True]]
    return {
        "input": ["llvm -keys=cpu", "conv2d_NCHWc.x86", [*tensors, [1, 1], "NCHW", "float32"], {}],
        "config": {"index": tile, "code_hash": None, "entity": entity},
        "result": [costs, error, 0.4, stamp],
        "version": 0.2,
        "tvm_version": "0.19.0",
    }


def auto_scheduler_row(costs, error=0, key=("matmul_add", 1024, 1024, 1024, "float32")):
    task = [json.dumps(key), "llvm -keys=cpu", [8, 64, 64, 0, 0, 0, 0, 0], "", 0, []]
    steps = [["SP", 2, 0, 1024, [2, 4, 8], 1], ["AN", 2, 0, 3]]
    return {"i": [task, [[], steps]], "r": [costs, error, 1.5, 1_600_000_000], "v": "v0.6"}


AUTOTVM = json_lines(
    [
        autotvm_row(2, [0.003, 0.005]),
        autotvm_row(4, [1e9], error=6, stamp=1_600_000_030.0),
        autotvm_row(8, [0.002], stamp=1_600_000_060.0),
    ]
)
AUTO_SCHEDULER = json_lines([auto_scheduler_row([1e10], error=4)] * 3)


def write_old_work_folder(folder):
    """A database whose modules today's TVM can't decode."""
    tensors = [["TENSOR", "float32", [1, 8, 16, 16]], ["TENSOR", "float32", [1, 4, 16, 16]]]
    target = {"kind": "llvm", "num-cores": 4}
    records = [[0, [[[], []], times, target, tensors]] for times in ([0.0003], [1e10], [0.0002])]
    (folder / "logs").mkdir(parents=True)
    (folder / "database_workload.json").write_text(json_lines([["1234567", "AAAA"]]))
    (folder / "database_tuning_record.json").write_text(json_lines(records) + '[0,[[[["GetBl')
    (folder / "logs" / "tvm.meta_schedule.logging.task_scheduler.log").write_text(
        TABLE.replace(" 64 ", " 3 ")
    )
    (folder / "logs" / "tvm.meta_schedule.logging.task_1_fused_reshape2_split1.log").write_text(
        '2025-03-01 10:00:01 [INFO] [task_scheduler.cc:160] Initializing Task #1: "fused_reshape2_split1"\n'
        + SUMMARIES
    )
    return folder


BARS = (
    "\r[Task  1/ 2]  Current/Best:    0.00/   0.00 GFLOPS | Progress: (0/48) | 0.00 s"
    "\r[Task  1/ 2]  Current/Best:   11.20/  31.50 GFLOPS | Progress: (48/48) | 21.00 s Done.\n"
    "\r[Task  2/ 2]  Current/Best:    0.00/   0.00 GFLOPS | Progress: (16/48) | 4.00 s\n"
)
ANSOR_TABLE = "".join(
    f"""\
|  ID  |   Task Description  | Latency (ms) | Speed (GFLOPS) | Trials |
-----------------------------------------------------------------------
|    0 |         fused_dense |        {time} |          {speed} |    {trials} |
|    1 |       fused_softmax |            - |              - |      0 |
Estimated total latency: - ms\tTrials: {trials}\tUsed time : {trials} s\tNext ID: 0
"""
    for time, speed, trials in (("0.500", "16.40", 64), ("0.400", "20.50", 128))
)
AUTOTVM_TRIALS = """\
No: 1\tGFLOPS: 5.62/5.62\tresult: MeasureResult(costs=(0.25,), error_no=MeasureErrorNo.NO_ERROR, \
all_cost=6.3, timestamp=1566519646.8)\t[('tile_y', [1, 1024])],,None,76
No: 2\tGFLOPS: 0.00/5.62\tresult: MeasureResult(costs=(\
RuntimeError('Check failed: code == RPCCode::kReturn\\n\
'),), error_no=4, all_cost=4.1, timestamp=1566519651.2)\t[('tile_y', [2, 512])],,None,77
No: 3\tGFLOPS: 0.00/5.62\tresult: MeasureResult(costs=(TimeoutError(),), error_no=6, all_cost=10, \
timestamp=1566519661.2)\t[('tile_y', [4, 256])],,None,78
"""


def traceback(*files, error):
    frames = "".join(f'  File "{file}", line 7, in run\n    go_on()\n' for file in ("tune.py", *files))
    return f"Traceback (most recent call last):\n{frames}{error}\n"


STORY_C = "".join(
    f"No: {number}\tGFLOPS: 0.00 / 0.00\tresults: MeasureResult(error_type:RuntimeDeviceError, error_msg:"
    + traceback(
        "C:\\py\\tvm\\auto_scheduler\\measure.py",
        error=f"PermissionError: [WinError 5] Zugriff verweigert: 'C:\\\\tmp{number}\\\\tmp_func.tar.so'",
    )
    + f", all_cost:1.50, Tstamp:{1_600_000_000 + number}.25)\n{'=' * 50}\nPlaceholder: A, B, C\n"
    for number in (1, 2, 3)
) + traceback("tvm/auto_scheduler/search_task.py", error="RuntimeError: Cannot find any valid schedule for x")

BACKTRACE = "  1: tvm::runtime::PackedFuncObj::Call()\n  0: tvm::te::MakeLoopNest(tvm::te::Stage const&)\n"
BANNER = f"{'-' * 63}\nAn error occurred during the execution of TVM.\n{'-' * 63}\n"
PASTES = {
    "story B": (
        traceback(
            "tvm/autotvm/graph_tuner/dynamic_programming_stage.py", error="ValueError: iterator is too large"
        ),
        "graph_stage",
        "iterator is too large",
    ),
    "story D": (
        "RuntimeError: Could not find any input nodes with whose operator is one of [Op(nn.conv2d)]\n",
        "graph_stage",
        "Op(nn.conv2d)",
    ),
    "story E": (
        traceback(
            "tvm/driver/build_module.py",
            "tvm/_ffi/_ctypes/packed_func.py",
            error="tvm._ffi.base.TVMError: Traceback (most recent call last):\n"
            f'{BACKTRACE}  File "src/te/operation/op_utils.cc", line 155\nTVMError: \n{BANNER}'
            "  Check failed: (is_zero(dom->min)) is false: ",
        ),
        "build_error",
        "is_zero(dom->min)",
    ),
    "another error of the graph": (
        traceback("tvm/relay/frontend/onnx.py", error="KeyError: 'scales'"),
        "graph_stage",
        "scales",
    ),
    "another error of lowering": (
        traceback("tvm/driver/build_module.py", error="TVMError: Check failed: allow_missing"),
        "build_error",
        "allow_missing",
    ),
    "a limit of the GPU": (
        traceback("tvm/runtime/module.py", error="TVMError: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
        "device_limit",
        "RESOURCES",
    ),
    "a full disk": (
        traceback("tvm/contrib/cc.py", error="OSError: [Errno 28] No space left on device"),
        "environment",
        "No space",
    ),
    "a crash": (
        "python run_tvm_model.py\nSegmentation fault (core dumped)\n",
        "worker_crash",
        "Segmentation",
    ),
}


def write_database(folder, times_by_workload, target="llvm"):
    """Its modules are another release's."""
    folder.mkdir(parents=True, exist_ok=True)
    records = [
        [index, [[[], []], [time], {"kind": own}, [["TENSOR", "float32", [8, 8]]]]]
        for index, times in enumerate(times_by_workload.values())
        for time, own in (each if isinstance(each, tuple) else (each, target) for each in times)
    ]
    (folder / "database_workload.json").write_text(json_lines([key, "AAAA"] for key in times_by_workload))
    (folder / "database_tuning_record.json").write_text(json_lines(records))
    return folder
