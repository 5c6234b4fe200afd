"""Builds the C++ core. It needs neither TensorFlow nor Python's headers, and the install goes on if it fails."""

import os
import sys
from glob import glob

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

# pip runs this file before it checks requires-python, and its own message would give no reason.
if sys.version_info[:2] != (3, 14):
    sys.exit(
        f"rretina requires Python 3.14, and this is {sys.version.split()[0]}. TensorFlow has no build for 3.15 or "
        "later, and rretina uses the syntax of 3.14. Run `make install`, or create an environment with "
        "`uv venv --seed --python 3.14`."
    )

COMPILE_FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-pthread",
    "-fvisibility=hidden",
    "-fno-fast-math",  # The checks for NaN must survive a user's CFLAGS.
    "-ffp-contract=off",  # The same bits on every processor, and IoU(a, b) == IoU(b, a).
    "-fno-math-errno",
    "-fno-trapping-math",  # Lets the compiler turn the IoU's choices into vector selects.
]

core = Extension(
    "rretina.geometry.librretina",
    sources=sorted(glob("rretina/geometry/csrc/*.cc")),
    depends=sorted(glob("rretina/geometry/csrc/*.h")),
    language="c++",
    extra_compile_args=COMPILE_FLAGS,
    extra_link_args=["-pthread"],
    libraries=["dl"] if sys.platform == "linux" else [],
    optional=True,
)


class BuildLibrary(build_ext):
    """The core is a plain shared library for ctypes, so its name has no Python version in it."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    packages=[*find_packages(include=["rretina*"]), "rretina.cfgs"],
    ext_modules=[] if sys.platform == "win32" else [core],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": WheelForAnyPython},
    include_package_data=False,  # The C++ sources belong in the sdist only.
)
