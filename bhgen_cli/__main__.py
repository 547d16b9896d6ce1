"""The `bhgen` program."""

import ctypes
import gc
import os
import sys


class _HidePandasFromArrow:
    """pyarrow imports pandas whenever it can, which would double the time of a small analysis."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas" and "bhgen_cli.report" not in sys.modules:
            raise ModuleNotFoundError(name)


def _keep_freed_memory() -> None:
    """glibc would hand each block's arrays back to the system, which zeroes them for the next.

    With one heap, what a thread frees also serves the others.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold, most_heaps = -1, -3, -8
        mallopt(trim_threshold, 128 << 20)
        mallopt(mmap_threshold, 32 << 20)
        mallopt(most_heaps, 1)


def main() -> None:
    # These must precede NumPy's import. Threads are ours to hand out; BLAS's own would fight them.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    # Arrow's own allocator reserves gigabytes of address space, which `ulimit -v` counts.
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    sys.meta_path.insert(0, _HidePandasFromArrow())
    # Imports make many objects and no garbage; searching them took a third of the start-up.
    gc.set_threshold(200_000)
    _keep_freed_memory()

    from bhgen_cli.cli.main import run_program

    status = run_program(sys.argv[1:])
    gc.freeze()  # spares the interpreter a last search of every object
    sys.exit(status)


if __name__ == "__main__":
    main()
