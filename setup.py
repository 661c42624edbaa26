"""Builds csrc/ as one extension. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "gpenergyd.gp._native",
            sources=sorted(glob("csrc/*.c")),
            depends=sorted(glob("csrc/*.h")),
            extra_compile_args=[
                "-O3",
                "-ffp-contract=fast",
                "-fno-math-errno",
                "-fno-trapping-math",
                "-fno-wrapv",  # Python's own -fwrapv slows loops that count in int.
                "-fvisibility=hidden",
                "-g0",
                "-Wno-psabi",  # Vectors are passed only to functions that are inlined.
            ],
            libraries=["m"],
        )
    ]
)
