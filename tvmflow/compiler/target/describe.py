"""From the target that a user names to the environment that kernels are built and timed in."""

import functools
import json
import re

import tvm
import tvm_ffi
from tvm.target import Target, codegen

from tvmflow.compiler.target import cpu, gpu_state
from tvmflow.compiler.target.text import Config, parse_target, to_config
from tvmflow.config.machine import default_threads, slow_cores_here
from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.errors import InputError, did_you_mean
from tvmflow.runtime import cuda_toolkit

COMPILE_ONLY = "To compile for it without running anything, add --measure none."
# What every supported CUDA device offers. Candidates are checked against these limits.
LEAST_CUDA = {"arch": "sm_75", "max_threads_per_block": 1024, "max_shared_memory_per_block": 49152}


def describe_target(job: DescribeTarget) -> Environment:
    config, threads = parse_target(job.target), job.threads or default_threads()
    kind = config["kind"]
    if kind == "llvm":
        config.pop("host", None)
        config = {"num-cores": threads} | _complete_cpu(config)
        target = host = _create(config)
    else:
        host = _create(_complete_cpu(config.get("host") or {"kind": "llvm"}))
        target = _create(_complete_gpu(config) | {"host": to_config(host)})
    triple = str(host.attrs["mtriple"])
    on_local_cuda = kind == "cuda" and job.measure == "local"
    return Environment(
        target=json.dumps(to_config(target), sort_keys=True),
        target_name=_label(target),
        kind=kind,
        architecture=cpu.architecture(triple),
        system=cpu.system(triple),
        cpu_features=cpu.features(host),
        device=_device_name(job.target, target, host) if job.measure == "local" else None,
        threads=threads,
        slow_cores=slow_cores_here() if job.measure == "local" else 0,
        tvm_version=tvm.__version__,
        ffi_version=tvm_ffi.__version__,
        gpu_state=tuple(gpu_state.local_state().items()) if on_local_cuda else (),
    )


def tvm_target(environment: Environment) -> Target:
    return _parsed(environment.target)


def host_target(environment: Environment) -> Target:
    """Return the LLVM target of the code that runs on the CPU."""
    target = tvm_target(environment)
    return target.host if environment.on_gpu else target


def local_device(environment: Environment) -> tvm.runtime.Device:
    """Return the device of this machine that runs the target's kernels."""
    return tvm.device(environment.kind) if environment.on_gpu else tvm.cpu()


def target_that_runs_here(environment: Environment) -> Target:
    """Return the host target or, where that is another machine's, a generic one for this machine."""
    host = host_target(environment)
    runs_here = cpu.is_this_platform(str(host.attrs["mtriple"])) and not cpu.missing_here(host)
    return host if runs_here else Target("llvm")


@functools.cache
def _parsed(text: str) -> Target:
    return Target(json.loads(text))


def _create(config: Config) -> Target:
    try:
        return Target(config)
    except Exception as error:
        reason = str(error).partition(". Target creation from")[0]
        raise InputError(f"TVM doesn't accept the target {json.dumps(config)}: {reason}.") from None


def _complete_cpu(config: Config) -> Config:
    """Check the triple and the CPU, which LLVM would replace without a word, or crash on."""
    if not isinstance(config, dict) or config.get("kind") != "llvm":
        raise InputError(f"A target's host must be of the kind llvm, not {json.dumps(config)}.")
    name = config.get("mcpu", "generic")
    if name == "native":
        return _this_cpu(config)
    triple = config.get("mtriple") or cpu.triple_of(str(name)) or str(codegen.llvm_get_system_triple())
    if not (isinstance(triple, str) and codegen.llvm_is_valid_cpu("generic", triple)):
        raise InputError(f"LLVM doesn't know the triple {triple!r}. One that it knows is aarch64-linux-gnu.")
    if not (isinstance(name, str) and codegen.llvm_is_valid_cpu(name, triple)):
        hint = did_you_mean(str(name), cpu.names(triple)) or " `native` is this machine's CPU."
        raise InputError(f"LLVM doesn't know the CPU {name!r} for {cpu.architecture(triple)}.{hint}")
    config = config | {"mtriple": triple}
    _create(config)
    for feature in config.get("mattr", ()):
        if not feature.startswith(("+", "-")):
            raise InputError(f"The target's feature {feature!r} needs a sign, as in '+{feature}'.")
        alone = Target(config | {"mattr": [feature]})
        if feature[0] == "+" and not codegen.llvm_cpu_has_features(feature[1:], alone):
            raise InputError(f"LLVM doesn't know the feature {feature!r} for {cpu.architecture(triple)}.")
    return config


def _this_cpu(config: Config) -> Config:
    """Leave out what the CPU's model has but this machine lacks, as under many hypervisors."""
    here = {"mtriple": str(codegen.llvm_get_system_triple()), "mcpu": str(codegen.llvm_get_system_cpu())}
    config = _complete_cpu(config | here)
    if missing := cpu.missing_here(Target({"kind": "llvm"} | here)):
        config["mattr"] = [*(f"-{name}" for name in missing), *config.get("mattr", ())]
    return config


def _complete_gpu(config: Config) -> Config:
    if config["kind"] != "cuda":
        return config
    if "arch" not in config and tvm.cuda().exist:
        config = to_config(Target.from_device("cuda")) | config
    config = LEAST_CUDA | config
    if not re.fullmatch(r"sm_\d{2,3}[af]?", str(config["arch"])):
        raise InputError(f"{config['arch']!r} is no CUDA architecture. Write it like -arch=sm_87.")
    return config


def _label(target: Target) -> str:
    if target.kind.name == "llvm":
        return str(target.attrs.get("mcpu") or cpu.architecture(str(target.attrs["mtriple"])))
    model = target.attrs.get("arch") or target.attrs.get("mcpu") or target.attrs.get("device")
    return f"{target.kind.name}-{model}" if model else str(target.kind.name)


def _device_name(text: str, target: Target, host: Target) -> str:
    """Name the device of this machine that runs the target's code."""
    triple = str(host.attrs["mtriple"])
    if not cpu.is_this_platform(triple):
        raise InputError(
            f"The target {text!r} is for {cpu.architecture(triple)} {cpu.system(triple)}, which this "
            f"machine can't run. Tune on such a machine, or with --measure rpc://. {COMPILE_ONLY}"
        )
    if missing := cpu.missing_here(host):
        raise InputError(
            f"The target {text!r} uses {', '.join(missing)}, which this machine's CPU lacks. "
            f"Use --target native. {COMPILE_ONLY}"
        )
    kind = target.kind.name
    if kind == "llvm":
        return cpu.this_model()
    device = tvm.device(kind)
    if not device.exist:
        remedy = "Check its driver" if tvm.runtime.enabled(kind) else f"This TVM has no {kind} runtime"
        remedy = cuda_toolkit.why_no_device() if kind == "cuda" else remedy
        raise InputError(
            f"The target {text!r} needs a {kind} device, and none was found on this machine. "
            f"{remedy}. {COMPILE_ONLY}"
        )
    return gpu_state.with_power_mode(str(device.device_name))
