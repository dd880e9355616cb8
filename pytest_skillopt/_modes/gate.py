"""Did this change make the skill worse? The base against the working tree."""

from collections.abc import Mapping, Sequence

from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.text import count, listing, redacted
from pytest_skillopt._evaluator import by_case, draws_of, pass_rate
from pytest_skillopt._gate.changes import FormerCase
from pytest_skillopt._gate.comparison import Comparison, planned_draws
from pytest_skillopt._gate.easing import lines_to_retire
from pytest_skillopt._gate.findings import Eased
from pytest_skillopt._gate.min_score import check_min_score, most_rounds
from pytest_skillopt._gate.usage import compare_usage, planned_usage_draws
from pytest_skillopt._modes import gate_summary as summary
from pytest_skillopt._modes.base_pytest import BasePytest
from pytest_skillopt._modes.gate_comparer import Comparer
from pytest_skillopt._modes.gate_notes import error_notes, suite_notes, whole_run_notes
from pytest_skillopt._modes.gate_sides import Sides
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.judge_check import JudgeCheck
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._reports.report import Gating, Verdict
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings_files import SETTINGS_NAME, Layer, file_layer
from pytest_skillopt._suites.skill import Subject
from skillopt_graders import Grader


class Gate(Mode):
    name = "gate"

    def __init__(
        self,
        job: Job,
        pytest: BasePytest,
        types: Mapping[str, type[Grader]],
        flags: Sequence[Layer],
    ) -> None:
        super().__init__(job)
        self.merge_base = base = pytest.base
        self.sides = sides = Sides(job, pytest, types, flags)
        self.settings = sides.rules
        self._comparer = None
        if sides.base and (sides.compared or sides.former):
            self._comparer = Comparer(job, sides, sides.base)
            for side in (sides.base, sides.head):
                job.runner.target_of(side).refuse_uncheckable_limits(self.settings)
        needs_score = bool(sides.differ or self._comparer or base.is_push)
        self._checks_score = self.settings.min_score is not None and needs_score
        old = sides.base.digest if sides.base else None
        self.labels = ({old: "base"} if old else {}) | {sides.head.digest: "head"}
        self.report.scores = {"base": None, "head": None}
        self.report.min_score = self.settings.min_score
        self._gating = self.report.gate = Gating(
            ref=base.ref,
            commit=base.commit,
            base=old,
            head=sides.head.digest,
            diff=sides.diff,
            changed=sides.changed,
            changes=sides.changes,
            retired=sides.retired,
        )

    def cases(self) -> Sequence[Case]:
        sides = self.sides
        if sides.differ or self._checks_score:
            return self.job.cases
        touched = {*sides.changes.new, *sides.changes.altered, *(c.id for c in sides.compared)}
        return [case for case in self.job.cases if case.id in touched]

    def plan(self) -> Plan:
        sides, cases, trials = self.sides, self.cases(), self.settings.trials
        if problems := self.job.obstacles(cases):
            return Plan(list(map(str, problems)))
        exact, scored = self.job.runner.deterministic, len(sides.cases)
        for_score = scored * most_rounds(scored) if self._checks_score and not exact else 0
        if self._comparer:
            number = len(self._both_sides(sides.former))
            line = f"{summary.what_changed(self._gating)} changed: "
            line += f"{count(number, 'case')} to run on both sides"
            line += "" if exact else ", then more draws if they differ"
            most, usual = planned_draws(number, trials, exact)
            most += 2 * for_score + planned_usage_draws(number, self.settings)
            return self._judge_check().added_to(Plan([line], most, usual))
        if not cases:
            return Plan()
        line = f"{count(len(cases), self._kind_of_case())} to run"
        first = len(cases) * trials
        line = line if sides.base else f"the skill is new: {line}"
        return self._judge_check().added_to(Plan([line], first + for_score, first))

    def work(self) -> None:
        job, sides, report, cases = self.job, self.sides, self.report, self.cases()
        report.notes += suite_notes(job, sides, self.merge_base)
        job.refuse_obstacles(cases)
        self._refuse_lost_cases()
        try:
            if self._comparer:
                verdict, sentence = self._judge_both_sides(self._comparer, cases)
            else:
                verdict, sentence = self._judge_head_alone(cases)
            failures = [] if verdict == "worse" else self._missed_min_score()
            self._judge_check().run(report)
        except SkilloptError:
            report.notes += error_notes(job, sides, self.labels)
            raise
        finally:
            draws = draws_of(sides.head, cases, self.settings.trials)
            job.results = by_case(job.runner.finished(draws))
        failures += [f"Over a limit: {each}." for each in self._gating.usage if each.exceeded]
        sentences = [sentence, *failures]
        if failures and verdict != "worse":
            verdict, sentences = "failed", failures
        if self._comparer and (why := self._comparer.unavailable):
            sentences.append(summary.without_base(why, bool(self._comparer.stored)))
        sentences += [*summary.retirements(sides.retired), *summary.new_marks(sides.changes.marks)]
        report.summary = " ".join(sentences)
        report.verdict = verdict

    def _judge_check(self) -> JudgeCheck:
        """On the cases that the change reaches, its own first."""
        sides = self.sides
        touched = {*sides.changes.new, *sides.changes.altered}
        cases = [case for case in self.cases() if sides.differ or case.id in touched]
        return JudgeCheck(self.job, sides.head, cases, first=touched)

    def _refuse_lost_cases(self) -> None:
        """Removing the cases that a weaker kind of target cannot run does not hide the loss."""
        if names := [e.id for e in self.sides.former.values() if self.job.obstacle(e.case)]:
            cause = f"the new target cannot run cases that the base could: {listing(names)}"
            fix = "if that is on purpose, name each under `retired`, with a reason"
            raise InputError(Problem(self.suite.folder / SETTINGS_NAME, cause, fix))

    def _judge_head_alone(self, cases: Sequence[Case]) -> tuple[Verdict, str]:
        sides, changes, scores = self.sides, self.sides.changes, self.report.scores
        if not cases:
            edited = changes.removed or changes.new or changes.altered or changes.marks
            if sides.differ or sides.unsent or edited:
                return "no_regression_found", summary.nothing_ran(self._gating, sides.differ)
            return "unchanged", "The skill and its cases are as they were, so nothing was run."
        rollouts = self.score(sides.head, cases)
        scores["head"] = pass_rate(rollouts)
        rates = {name: pass_rate(trials) for name, trials in by_case(rollouts).items()}
        total = count(len(cases), self._kind_of_case())
        passed = f"{list(rates.values()).count(1):,} of {total} passed."
        if sides.base is None:
            return "new_skill", f"The skill is new, so there is nothing to compare. {passed}"
        if sides.differ:
            return "no_regression_found", f"Every case is retired, so none was compared. {passed}"
        scores["base"] = scores["head"]
        self._gating.failing_on_both = [name for name, rate in rates.items() if not rate]
        return "no_regression_found", f"The skill and its target are as before. {passed}"

    def _judge_both_sides(self, comparer: Comparer, cases: Sequence[Case]) -> tuple[Verdict, str]:
        gating, sides = self._gating, self.sides
        found = self._compare(comparer)
        self._record(found)
        if not comparer.unavailable:
            self._measure_base(comparer.base)
        if cases:
            self.report.scores["head"] = pass_rate(self.score(sides.head, cases))
        if found.verdict == "worse":
            return "worse", summary.what_broke(gating)
        fixed = {flip.case for flip in gating.fixed} - {*gating.changed_expectations}
        sentence = summary.nothing_broke(gating, len(sides.compared or sides.former), len(fixed))
        return "better" if fixed else "no_regression_found", sentence

    def _compare(self, comparer: Comparer) -> Comparison:
        """A former case that breaks is let go if the case in its place expects something new."""
        former = dict(self.sides.former)
        while True:
            found = comparer.compare(self._both_sides(former))
            held = len(former)
            for each in [former[flip.case] for flip in found.broke if flip.case in former]:
                successors = [case for case in self.sides.cases if case.id in each.today]
                if names := comparer.new_expectations(successors):
                    self._gating.changed_expectations += names
                    del former[each.case.id]
            if len(former) == held:
                return found

    def _record(self, found: Comparison) -> None:
        gating, former = self._gating, self.sides.former
        broken = {flip.case for flip in found.broke}
        # A case that also breaks in today's form was not made easier, and is named once.
        twice = {name for name, each in former.items() if broken & ({*each.today} - {name})}
        gating.broke = [flip for flip in found.broke if flip.case not in twice]
        gating.fixed = [flip for flip in found.fixed if flip.case not in former]
        gating.noisy = [name for name in found.noisy if name not in former]
        gating.failing_on_both = [name for name in found.failing_on_both if name not in former]
        gating.sensitivity = found.sensitivity
        cases = {case.id: case for case in self._both_sides(former)}
        gating.locations = {f.case: self.sides.location_of(cases[f.case]) for f in gating.broke}
        if eased := [former[flip.case] for flip in gating.broke if flip.case in former]:
            gating.eased = [Eased(case=e.id, ran_as=e.case.id, how=e.how) for e in eased]
            has_key = "retired" in file_layer(self.suite.folder / SETTINGS_NAME).values
            gating.how_to_retire = lines_to_retire([each.id for each in eased], has_key)

    def _both_sides(self, former: Mapping[str, FormerCase]) -> list[Case]:
        cases = [*(each.case for each in former.values()), *self.sides.compared]
        return list({case.id: case for case in cases}.values())

    def _measure_base(self, base: Subject) -> None:
        runner, sides, trials = self.job.runner, self.sides, self.settings.trials
        if cases := self.cases():
            self.report.scores["base"] = pass_rate(runner.run(draws_of(base, cases, trials)))
        self._gating.usage = compare_usage(
            runner,
            base,
            sides.head,
            sides.compared or self._both_sides(sides.former),
            trials,
            lambda r: runner.target_of(r.draw.subject).usage_of(r.transcript.keys),
            self.settings,
        )

    def _missed_min_score(self) -> list[str]:
        """A pull request is not blamed for a score that its base already had."""
        sides, runner, mark = self.sides, self.job.runner, self.settings.min_score
        if mark is None or not (self._checks_score and sides.cases):
            return []
        head = check_min_score(runner, sides.head, sides.cases, self.settings.trials, mark)
        self._gating.min_score = head
        if not head.below:
            return []
        comparer = self._comparer
        if comparer and not (self.merge_base.is_push or comparer.unavailable):
            trials = head.draws // len(sides.cases)
            base = check_min_score(runner, comparer.base, sides.cases, trials, mark)
            if base.below or base.score < (head.score + mark) / 2:
                note = f"The base was already below min_score ({mark:g}), at {base.score:.2f}."
                self.report.notes.append(note)
                return []
        own = "" if mark == self.job.settings.min_score else ", as the base sets it"
        return [f"The score is {head.score:.2f}, below min_score ({mark:g}{own})."]

    def _kind_of_case(self) -> str:
        return "case" if self.sides.differ or self._checks_score else "new or altered case"


def run_notes(gates: Sequence[Gate]) -> list[str]:
    """What concerns the run as a whole, for its header. It goes into the first report too."""
    if not gates:
        return []
    gated = (folder for gate in gates for folder in (gate.suite.folder, gate.sides.was))
    idle = not any(gate.cases() for gate in gates)
    notes = list(whole_run_notes(gates[0].merge_base, gated, idle))
    gates[0].report.notes += notes
    # Among several suites, an unchanged one prints no notes.
    return list(map(redacted, notes)) if len(gates) > 1 else []
