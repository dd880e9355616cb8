"""A skill's own suites, on which a night's edits must do no worse than the live skill."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_skillopt._case_files import case_files_in, suite_folder_of
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import estimate_tokens
from pytest_skillopt._gate.comparison import compare
from pytest_skillopt._library.discovery import Search, suites_tested_by
from pytest_skillopt._library.plugins import OUR_HOOKS, Plugins, conftests_for
from pytest_skillopt._library.rootdir import config_for
from pytest_skillopt._modes.estimate import calls_by_role
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mcp import refuse_unnamed_config
from pytest_skillopt._modes.roles import spec_for
from pytest_skillopt._modes.run import Run, hide_keys_of
from pytest_skillopt._rollouts.runner import needs_judge
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.vendors import outsiders
from pytest_skillopt._suites.model_spec import APP_SERVICES, RISKY_OPTIONS, ModelSpec
from pytest_skillopt._suites.project import project_top
from pytest_skillopt._suites.skill import skill_file_in
from pytest_skillopt._suites.suite import Suite, load_settings, load_suite, prompt_files


class SuiteGate:
    """Making one calls no model, and raises InputError if a suite cannot run."""

    def __init__(self, skill: Path, run: Run, config: Config) -> None:
        self._skill, self._run, self._config = skill.resolve(), run, config
        pytest = config_for([config.project])
        # A folder with no sign of a project may be someone's whole home.
        is_project = pytest.file or (project_top(config.project) / ".git").exists()
        tops = [skill.parent, *[config.project] * bool(is_project)]
        found = Search.of(pytest, None).find(tops if skill.exists() else [])
        folders = dict.fromkeys(filter(None, map(suite_folder_of, found.case_files)))
        self.jobs = [job for folder in folders for job in self._job_of(folder)]
        root = pytest.root if pytest.file else config.project
        self.python_tests = [
            file
            for file in found.test_files
            if self._skill.parent in suites_tested_by(file.resolve(), root)
        ]
        """Only pytest can run these."""

    @property
    def case_count(self) -> int:
        return sum(len(job.cases) for job, _ in self.jobs)

    @property
    def tokens(self) -> int:
        """Of the first draws, with and without the edits."""
        by_role = (
            calls_by_role(
                job.cases,
                rollouts=2 * len(job.cases) * job.settings.trials,
                optimizer_calls=0,
                skill_tokens=estimate_tokens(job.suite.subject.chat_prompt),
                on_agent=job.model("target").backend.agentic,
            )
            for job, _ in self.jobs
        )
        return sum(calls.tokens for each in by_role for calls in each.values())

    def broken_by(self, text: str) -> list[str] | None:
        """The cases that the skill breaks if this is its text. None if it does no worse."""
        for job, name in self.jobs:
            live = job.suite.subject
            edited = live.with_texts({name: text})
            found = compare(job.runner, live, edited, job.cases, job.settings.trials)
            if found.verdict == "worse":
                return [flip.case for flip in found.broke]
        return None

    def _job_of(self, folder: Path) -> Iterator[tuple[Job, str]]:
        """If this suite tests the skill: its job, and its name for the skill's file."""
        config, pytest = self._config, config_for([folder])
        top = config.project if folder.is_relative_to(config.project) else folder
        root = pytest.root if pytest.file else top
        if not self._may_test_it(root, folder):
            return
        for file in conftests_for(root, folder / "evals"):
            if OUR_HOOKS.encode() in file.read_bytes():
                self._refuse_untrusted(folder, "the hooks of a conftest.py")
        extensions = Plugins(root, conftests=config.trust).extensions(folder)
        files = case_files_in(folder, root)
        suite = load_suite(root, folder, skill_file_in(folder), files, (), extensions.graders)
        names = [name for name, path in suite.prompt_paths.items() if path.resolve() == self._skill]
        # Only the description decides a trigger case, and a night never edits that.
        cases = [case for case in suite.cases if not case.trigger]
        if not (names and cases):
            return
        for risk in _risks(suite):
            self._refuse_untrusted(folder, risk)
        if not (suite.settings.target and suite.settings.target.model):
            models = {
                "target": config.spec,
                "optimizer": suite.settings.optimizer or config.optimizer_spec,
            }
            suite = replace(suite, settings=suite.settings.model_copy(update=models))
        roles = ["target", *["judge"] * any(map(needs_judge, cases))]
        others = outsiders(config.agent, [spec_for(role, suite.settings) for role in roles])
        if others and config.transcript_source is None:
            cause = f"rules from {config.agent}'s transcripts would go to {others[0]}"
            raise InputError(Problem(folder, cause, f"allow that with --source {config.agent}"))
        hide_keys_of([suite.settings])
        selected = [case.id for case in cases]
        job = Job(self._run, suite, selected=selected, backends=extensions.backends)
        refuse_unnamed_config(suite, job.model("target").backend)
        job.refuse_obstacles(cases)
        yield job, names[0]

    def _refuse_untrusted(self, folder: Path, risk: str) -> None:
        """The skill may have come with a clone, and the user never asked to run its suite."""
        if not self._config.trust:
            fix = "if you wrote or have read that suite, add --trust"
            raise InputError(Problem(folder, f"its suite uses {risk}", fix))

    def _may_test_it(self, root: Path, folder: Path) -> bool:
        """Another skill's broken settings are no concern of this one."""
        if folder.resolve() == self._skill.parent:
            return True
        with suppress(InputError):
            paths = prompt_files(root, folder, load_settings(root, folder, ())).values()
            return self._skill in map(Path.resolve, paths)
        return False


def _risks(suite: Suite) -> Iterator[str]:
    """What would run the project's code, or reach a server that it chose."""
    settings, plain = suite.settings, ModelSpec()
    for spec in settings.roles:
        if spec.service in APP_SERVICES:
            yield f"a `{spec.service}:` model"
        yield from (f"`{n}`" for n in RISKY_OPTIONS if getattr(spec, n) != getattr(plain, n))
    yield from (f"`{name}`" for name in ("mcp", "pass_env") if getattr(settings, name))
    if settings.executor != "threads":
        yield "`executor`"
    if any("shell" in case.needs for case in suite.cases):
        yield "a grader that runs a command"
