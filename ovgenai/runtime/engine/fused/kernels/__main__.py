"""Compiles the kernels to one file of machine code: `python -m <this package> TARGET PLATFORM FILE`."""

import os
import sys
import traceback
from pathlib import Path

from filelock import FileLock

from ovgenai.runtime.engine.fused import library


def machine_code(target: library.Target, triple: str) -> bytes:
    """An ELF object. Numba only translates, since it would optimise a function again in each of its callers.

    Numba reads its settings when it is imported.
    """
    os.environ.update(NUMBA_CPU_NAME=target.cpu, NUMBA_CPU_FEATURES=target.features)
    os.environ.update(NUMBA_OPT="0", NUMBA_DISABLE_JIT="0", NUMBA_BOUNDSCHECK="0")
    from llvmlite import binding
    from numba import int64

    from ovgenai.runtime.engine.fused.kernels.team import entry

    entry.compile((int64, int64))
    [compiled] = entry.overloads.values()
    module = binding.parse_assembly(compiled.library.get_llvm_str())
    module.get_function(compiled.fndesc.mangled_name).name = library.ENTRY
    for function in module.functions:
        if not function.is_declaration and function.name != library.ENTRY:
            function.linkage = "internal"
    machine = binding.Target.from_triple(triple).create_target_machine(target.cpu, target.features, opt=3, jit=True)
    module.triple = triple
    module.data_layout = str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = False
    tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def main(name: str, platform: str, path: Path) -> None:
    if sys.platform != "win32":
        os.nice(10)
    with FileLock(f"{path}.lock"):
        if library.read(path) is not None:
            return
        try:
            code = machine_code(library.TARGETS[name], library.TRIPLES[platform])
        except Exception:
            library.failure_file(path).write_text(traceback.format_exc(), "utf-8")
            raise
        library.write(path, code)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
