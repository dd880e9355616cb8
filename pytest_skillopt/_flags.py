"""The flags that pytest takes as `--skillopt-NAME`, and the command also as `--NAME`."""

from typing import Any

MODES = {
    "test": ("--skillopt", "run each case under its skill"),
    "probe": ("--skillopt-probe", "say whether training is worth paying for"),
    "train": ("--skillopt-train", "train the skill, then score it on held-out cases"),
    "gate": ("--skillopt-gate", "fail if a change makes a skill really worse"),
    "shrink": ("--skillopt-shrink", "make the skill smaller, and no worse on held-out cases"),
    "coverage": ("--skillopt-coverage", "take rules out of the skill, and see which cases break"),
    "compare": ("--skillopt-compare", "score each --skill on each --target, side by side"),
}

_VALUES = {
    "target": ("MODEL", "what runs the cases, such as claude-code, anthropic:MODEL or local"),
    "optimizer": ("MODEL", "what proposes edits (default: the target's service)"),
    "judge": ("MODEL", "what judges rubrics (default: the optimizer)"),
    "skill": ("PATH", "use this skill or prompt file in place of the suite's"),
    "out": ("DIR", "where reports go (default: skillopt-out in the rootdir)"),
    "workers": ("N", "calls in flight (default: 8)"),
    "trials": ("N", "draws per case (default: 1)"),
    "base": ("REF", "what the gate compares with (default: the pull request's base branch)"),
}
_SWITCHES = {
    "dry-run": "show the splits, schedule and highest cost; call nothing",
    "fresh": "draw again, whatever is stored",
    "yes": "do not ask before a large run that has no cap",
    "no-model": "for coverage: do not ask the optimizer which rules are redundant",
}

FLAGS: dict[str, dict[str, Any]] = {
    **{name: {"metavar": value, "help": about} for name, (value, about) in _VALUES.items()},
    "set": {"action": "append", "metavar": "KEY=VALUE", "help": "any setting; repeatable"},
    **{name: {"action": "store_true", "help": about} for name, about in _SWITCHES.items()},
}
"""What argparse needs to know of each."""
COMPARED = ("target", "skill")
"""A comparison takes these any number of times."""


def flags_of(mode: str) -> dict[str, dict[str, Any]]:
    several = COMPARED if mode == "compare" else ()
    repeatable = {"action": "append", "help": "one of those to compare; repeatable"}
    return {name: each | repeatable if name in several else each for name, each in FLAGS.items()}
