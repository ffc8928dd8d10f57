"""Telling the user's own code from libraries'."""

import os
import sysconfig

import stam
import stam_bench
import stam_models
import stam_tasks

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    *(package.__path__[0] + os.sep for package in (stam, stam_bench, stam_models, stam_tasks)),
)


def is_users(filename: str) -> bool:
    return not filename.startswith((*_LIBRARIES, "<")) and "-packages" not in filename
