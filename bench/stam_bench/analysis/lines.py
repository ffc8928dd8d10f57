"""The line of code that builds an optimizer as a sweep ran it."""

import re
from collections.abc import Mapping

from stam_bench.storage.settings import About

_READS_LOSS = "call update(grads, state, params, value=loss)"
_HINTS = {
    **dict.fromkeys(("stam.stam_auto", "stam.sps", "stam.ngn", "momo"), _READS_LOSS),
    "stam.spp": "update needs value=loss and value_fn=",
    "schedule_free": "evaluate with optax.contrib.schedule_free_eval_params",
}


def _length(about: About) -> int:
    """A quick sweep's line is for the run that it stands for."""
    return about.get("full_steps", about["steps"])


def line_of_code(about: About, name: str, rate: float, setting: Mapping[str, float]) -> str:
    line = about["code"].get(name, "").format(rate=f"{rate:g}", steps=_length(about), warm_up=_length(about) // 20)
    for key, value in setting.items():
        given = about.get("spellings", {}).get(name, {}).get(key, f"{key}={{0}}").format(f"{value:g}")
        for keyword in re.findall(r"(\w+)=", given):
            line = re.sub(rf", {keyword}=[^,)]*", "", line)
        line = f"{line[:-1]}, {given})"
    return line


def hints(about: About, name: str) -> str:
    template = about["code"].get(name, "")
    found = [hint for key, hint in _HINTS.items() if key in template]
    if "{steps}" in template or "{warm_up}" in template:
        found.append(f"for a run of {_length(about):,} steps")
    return f"  # {'; '.join(found)}" if found else ""
