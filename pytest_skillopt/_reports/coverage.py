"""A coverage report's rules, in words and as the skill's lines."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_skillopt._reports.report import Report, RuleCoverage

BACKED_UP = "an unguarded rule covers for it"


@dataclass
class SkillLine:
    number: int
    parts: list[tuple[str, str]] = field(default_factory=list)
    """Each is a text, and the status of its rule, which is empty outside a rule."""
    rules: list[tuple[RuleCoverage, bool]] = field(default_factory=list)
    """Those that start here, each with whether it is backed up."""

    @property
    def status(self) -> str:
        """That of all its rules, if they have the same."""
        statuses = {status for _, status in self.parts if status}
        return statuses.pop() if len(statuses) == 1 else ""


def marked_rules(report: Report) -> list[tuple[RuleCoverage, bool]]:
    """Each rule, with whether it is backed up."""
    backed_up = set(report.coverage_details.backed_up if report.coverage_details else ())
    return [(rule, place in backed_up) for place, rule in enumerate(report.coverage or ())]


def lines_by_file(report: Report) -> Iterator[tuple[str, list[SkillLine]]]:
    rules = iter(marked_rules(report))
    for file in report.coverage_details.files if report.coverage_details else ():
        lines = [SkillLine(1)]
        _add(lines, file.around[0])
        for following in file.around[1:]:
            rule, backed_up = next(rules)
            lines[-1].rules.append((rule, backed_up))
            _add(lines, rule.text, rule.status)
            _add(lines, following)
        yield file.file, lines if lines[-1].parts else lines[:-1]


def _add(lines: list[SkillLine], text: str, status: str = "") -> None:
    for index, part in enumerate(text.split("\n")):
        if index:
            lines.append(SkillLine(len(lines) + 1))
        if part or status:
            lines[-1].parts.append((part, status))
