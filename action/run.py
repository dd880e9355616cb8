"""The action's main step: gate a change, or fill the store on the default branch.

The project may have another release installed, so this uses only the command and its reports.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

GRAVEST_FIRST = (
    *("incomplete", "worse", "failed"),
    *("better", "new_skill", "no_regression_found", "passed", "unchanged"),
)
SUMMARY_BYTES = 900_000
"""GitHub drops a summary of over 1 MiB whole."""

WRONG_EVENT = (
    "The skill gate does not run on `{}`. There it would either check the base branch, and always "
    "pass, or run a stranger's code with your keys. Use `pull_request`."
)
FORK = (
    "This pull request comes from a fork or from Dependabot, so the workflow has none of the "
    "repository's secrets. If a key is what it lacked, a maintainer can read the change and push "
    "it to a branch of this repository, where the gate has the key."
)
FILLING = (
    "This is the default branch, so nothing was gated. The suites ran to fill the store, and a "
    "missed case does not fail the job."
)


def main(arguments: str) -> int:
    kind = os.environ["GITHUB_EVENT_NAME"]
    if kind in ("pull_request_target", "workflow_run", "issue_comment"):
        return refuse(WRONG_EVENT.format(kind))
    try:
        given = shlex.split(arguments)
    except ValueError as error:
        return refuse(f"The `args` input cannot be read: {error}.")
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    filling = kind == "schedule" or os.environ["GITHUB_REF"] == default_ref(event)
    # A new folder, so that no report from the checkout or an earlier step can pass for this run's.
    out = Path(tempfile.mkdtemp(prefix="skillopt-out-", dir=os.environ["RUNNER_TEMP"]))
    tell(reports=str(out))

    command = ["test", *without_base(given)] if filling else ["gate", *base_flag(event), *given]
    command += ["--rootdir=.", f"--out={out}", "--yes"]
    code = subprocess.run([sys.executable, "-m", "pytest_skillopt", *command]).returncode

    reports = {path: json.loads(path.read_bytes()) for path in out.glob("*/report.json")}
    verdict = min((r["verdict"] for r in reports.values()), key=gravity, default="incomplete")
    if code not in (0, 1) or (code and verdict not in ("worse", "failed")):
        verdict = "incomplete"
    tell(verdict=verdict)
    notes = [FILLING] * filling + [FORK] * (verdict == "incomplete" and lacks_secrets(event))
    write_summary(verdict, notes, reports)
    return int(verdict in ("incomplete", "worse"))


def default_ref(event: dict[str, Any]) -> str:
    return f"refs/heads/{event.get('repository', {}).get('default_branch')}"


def base_flag(event: dict[str, Any]) -> list[str]:
    """A pull request's base is in the environment, where the gate finds it."""
    if "merge_group" in event:
        return [f"--base={event['merge_group']['base_sha']}"]
    if "pull_request" in event:
        return []
    return [f"--base=origin/{event['repository']['default_branch']}"]


def without_base(arguments: list[str]) -> list[str]:
    """`skillopt test` has no `--base`, and ignores pytest's name for it."""
    return [f"--skillopt-{a[2:]}" if a.partition("=")[0] == "--base" else a for a in arguments]


def lacks_secrets(event: dict[str, Any]) -> bool:
    if pull := event.get("pull_request"):
        head, base = ((pull[side]["repo"] or {}).get("full_name") for side in ("head", "base"))
        return bool(head != base or os.environ.get("GITHUB_ACTOR") == "dependabot[bot]")
    return False


def gravity(verdict: str) -> int:
    return GRAVEST_FIRST.index(verdict) if verdict in GRAVEST_FIRST else 0


def write_summary(verdict: str, notes: list[str], reports: dict[Path, Any]) -> None:
    parts = [f"# Skill gate: {verdict.replace('_', ' ')}", *notes]
    if not reports:
        parts.append("The run ended before it wrote a report. The step's log says why.")
    room, left_out = SUMMARY_BYTES, 0
    for path in sorted(reports, key=lambda path: (gravity(reports[path]["verdict"]), path)):
        text = "#" + path.with_suffix(".md").read_text(encoding="utf-8")
        if has_nothing_to_tell(reports[path]):
            text = text.partition("\n")[0].replace("##", "-", 1)
        if (size := len(text.encode())) > room:
            left_out += 1
            continue
        room -= size
        parts.append(text)
    if left_out:
        parts.append(f"Reports that did not fit here, and are in the artifact: {left_out}.")
    append("GITHUB_STEP_SUMMARY", "\n\n".join(parts))


def has_nothing_to_tell(report: dict[str, Any]) -> bool:
    if report["verdict"] != "unchanged":
        return False
    return not any([*report["gate"]["changes"].values(), *report["notes"]])


def refuse(message: str) -> int:
    print(f"::error::{message}")
    tell(verdict="incomplete")
    append("GITHUB_STEP_SUMMARY", f"# Skill gate: incomplete\n\n{message}")
    return 1


def tell(**outputs: str) -> None:
    append("GITHUB_OUTPUT", "\n".join(f"{name}={value}" for name, value in outputs.items()))


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        print(text, file=file)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
