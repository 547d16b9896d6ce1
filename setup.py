"""Compiles kernels/NAME.pyx to bhgen_cli.kernels.NAME.

BHGEN_KERNELS=a,b builds only those kernels; BHGEN_BOUNDSCHECK=1 checks every array index.
"""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("BHGEN_BOUNDSCHECK") == "1"
NUMPY = Path(np.__file__).parent
# Reassociation lets sums vectorise. Unlike -ffast-math, it leaves NaN and infinity alone.
FLAGS = [
    "-O3",
    "-g0",
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-signed-zeros",
    "-fassociative-math",
]


def kernel(source: Path) -> Extension:
    return Extension(
        f"bhgen_cli.kernels.{source.stem}",
        [str(source)],
        include_dirs=["kernels", np.get_include()],
        library_dirs=[str(NUMPY / "random" / "lib"), str(NUMPY / "_core" / "lib")],
        libraries=["npyrandom", "npymath", "m"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS,
    )


wanted = os.environ.get("BHGEN_KERNELS")
sources = [
    source
    for source in sorted(Path("kernels").glob("*.pyx"))
    if not wanted or source.stem in wanted.split(",")
]
setup(
    ext_modules=cythonize(
        [kernel(source) for source in sources],
        build_dir="build/checked" if CHECKED else "build/cython",
        include_path=["kernels"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "cpow": True,
        },
    ),
    options={"build_ext": {"parallel": min(os.cpu_count() or 1, 4)}},
)
