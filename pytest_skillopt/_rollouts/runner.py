"""Run a suite's cases on any subject: build the request, make the call, grade the reply."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from pytest_skillopt._core.calls import Request, Response, SkillFolder
from pytest_skillopt._core.errors import (
    BudgetError,
    CaseError,
    InputError,
    Problem,
    SkilloptError,
    first_of,
)
from pytest_skillopt._core.files import File, Files, read_files, write_files
from pytest_skillopt._core.images import read_image
from pytest_skillopt._core.messages import IMAGE_TOKENS, Image
from pytest_skillopt._core.places import OUT_FOLDER, STORE_FOLDER, absolute
from pytest_skillopt._core.redaction import Placeholders
from pytest_skillopt._core.text import estimate_tokens
from pytest_skillopt._evaluator import Rollout, RolloutSpec, Transcript
from pytest_skillopt._rollouts.briefing import briefing_for
from pytest_skillopt._rollouts.budget import NO_CAPS, Account, Spend
from pytest_skillopt._rollouts.conversation import Conversation
from pytest_skillopt._rollouts.dialogue import Dialogue
from pytest_skillopt._rollouts.judgments import Judgments, judge_question
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._rollouts.served import DAY, ModelChangedError
from pytest_skillopt._rollouts.shared import RunResources
from pytest_skillopt._rollouts.simulated_user import next_message
from pytest_skillopt._rollouts.tools import skill_file_tool, with_tools
from pytest_skillopt._suites.case import Case, Turn
from pytest_skillopt._suites.marks import Marks
from pytest_skillopt._suites.prompt_template import PromptTemplate
from pytest_skillopt._suites.skill import MARKS_NAME, Subject
from pytest_skillopt._suites.suite import Suite
from skillopt_graders import Grade, Grader, GraderError, Reply
from skillopt_graders.internal import Briefing, Context, Judge, Scratch

T = TypeVar("T")

PythonTests = Callable[["Runner", RolloutSpec], Future[Rollout]]
"""Starts a draw of a case that is a pytest test."""

SMALL_JUDGE = "it lacks a judge: a small local model judges only if it is named as one"
_TYPICAL_REPLY_TOKENS = 300


class Runner:
    def __init__(
        self,
        suite: Suite,
        targets: Mapping[tuple[str, Path | None], Model],
        judge: Callable[[], Model],
        shared: RunResources,
        account: Account,
        python_tests: PythonTests | None = None,
    ) -> None:
        """`targets` holds the model of each subject, by its `target_key`."""
        self.suite = suite
        self.target = target = targets[suite.subject.target_key]
        self._targets = targets
        self._cases = list(suite.all_cases)
        self._former: dict[str, tuple[Suite, Callable[[], Model]]] = {}
        """The suite and the judge of each case that comes from another commit."""
        self.shared = shared
        self.private_paths: tuple[Path, ...] = ()
        """The store and the report folders, which no grader's command or agent may read."""
        self.judgments = Judgments(Marks.read(suite.folder))
        self._judge = judge
        self._account = account
        self.python_tests = python_tests
        self._started: dict[tuple[str, str, int], Future[Rollout]] = {}
        self._judges = {judge} if any(map(needs_judge, suite.cases)) else set()
        """Those that are needed. Whether a Python test needs one shows only once it has run."""
        self._has_timed_cases = any("time" in case.needs for case in suite.cases)
        self._models = {target}
        """Those that have had a part in a score."""
        self._redrawn: set[tuple[str, str, int]] = set()
        self._read_image = cache(read_image)
        self._lock = threading.Lock()
        target.passes = self._passes

    @property
    def deterministic(self) -> bool:
        return all(map(self._is_deterministic, list(self._targets.values())))

    @property
    def is_known_deterministic(self) -> bool:
        """For a plan. Whether a Python test uses a noisy judge shows only once it has run."""
        return self.deterministic and not any(case.python for case in self.suite.cases)

    def is_deterministic(self, subject: Subject) -> bool:
        return self._is_deterministic(self.target_of(subject))

    @property
    def reply_tokens(self) -> int:
        """The limit of the suite's own target."""
        return self.reply_tokens_of(self.suite.subject)

    def target_of(self, subject: Subject) -> Model:
        target = self._targets[subject.target_key] if subject.target else self.target
        self._models.add(target)
        return target

    def add_cases(self, suite: Suite, judge: Callable[[], Model]) -> None:
        self._cases += suite.all_cases
        self._former |= {case.id: (suite, judge) for case in suite.all_cases}
        if any(map(needs_judge, suite.all_cases)):
            self._judges.add(judge)
        vars(self).pop("_hidden_from_agents", None)

    def start(self, draw: RolloutSpec) -> Future[Rollout]:
        """Each draw is made once, unless the budget refused it: that may have changed since."""
        name = draw.name
        with self._lock:
            future = self._started.get(name)
            if future is None or (future.done() and isinstance(future.result().error, BudgetError)):
                self.judgments.forget(draw)
                if draw.case.python:
                    assert self.python_tests is not None
                    future = self.python_tests(self, draw)
                else:
                    future = self.shared.pool.submit(partial(self._roll_out, draw))
                self._started[name] = future
            return future

    def run(self, draws: Sequence[RolloutSpec]) -> list[Rollout]:
        self.expect(draws)
        rollouts = [future.result() for future in [self.start(draw) for draw in draws]]
        if errors := [rollout.error for rollout in rollouts if rollout.error]:
            raise first_of(errors)
        if change := self.model_change():
            raise change
        return rollouts

    def expect(self, draws: Iterable[RolloutSpec]) -> None:
        """These will be made. If one is not stored, its call tells which model is served."""
        new = [each for each in draws if each.case.all_graders and each.name not in self._started]
        for target in {self.target_of(each.subject) for each in new}:
            own = [each for each in new if self.target_of(each.subject) is target]
            target.expect(self.first_request(each, read_files(each.case.files)) for each in own)

    def model_change(self) -> ModelChangedError | None:
        return next(filter(None, (model.model_change() for model in list(self._models))), None)

    def start_over(self) -> None:
        """Forget every rollout. Those whose replies still count come back from the store."""
        with self._lock:
            self._started.clear()
        for model in list(self._models):
            model.used_models.clear()

    def run_aside(self, draws: Sequence[RolloutSpec]) -> None:
        """Like `run`, for draws that are no part of the result. Only their judgments are kept."""
        try:
            self.run(draws)
        finally:
            with self._lock:
                for draw in draws:
                    self._started.pop(draw.name, None)

    def redraw_old(self, draws: Iterable[RolloutSpec], since: float) -> bool:
        """Have these draws made again, if they may rest on replies stored before `since`."""
        if any(model.tally.calls for model in list(self._models)):
            since = max(since, self.shared.started - DAY)
        used_old = [model.retire_before(since) for model in list(self._models)]
        names = {draw.name for draw in draws} - self._redrawn if any(used_old) else set()
        self._redrawn |= names
        with self._lock:
            for name in names:
                del self._started[name]
        return bool(names)

    def finished(self, draws: Iterable[RolloutSpec] | None = None) -> list[Rollout]:
        """The rollouts of these draws that are done, or all in the order they were asked for."""
        with self._lock:
            names = list(self._started) if draws is None else (draw.name for draw in draws)
            futures = [self._started[name] for name in names if name in self._started]
        return [future.result() for future in futures if future.done() and not future.exception()]

    def reserve(self, draws: Sequence[RolloutSpec]) -> None:
        if self.shared.budget.caps != NO_CAPS:
            self.shared.budget.reserve(self._account, self.cost_to_make(draws))

    def cost_to_make(self, draws: Sequence[RolloutSpec]) -> Spend:
        """Exact in calls. Tokens are the largest rollout so far, with room for one worst case."""
        if not draws:
            return Spend()
        longest = max((draw.case for draw in draws), key=lambda case: len(case.task))
        request = self.first_request(replace(draws[0], case=longest), {})
        reply = min(request.max_tokens, _TYPICAL_REPLY_TOKENS)
        size = estimate_tokens(request.all_text) + IMAGE_TOKENS * len(request.images)
        each = self.target.spend_on(size, 0 if self.target.tally.calls else reply)
        total = each.at_least(self.target.tally.largest) * sum(map(self._calls_in, draws))
        if judged := sum(judge_calls(draw.case) for draw in draws):
            judge = self._judge()
            total += judge.spend_on(size + reply, reply).at_least(judge.tally.largest) * judged
        least = replace(request, max_tokens=self.target.least_limit(request))
        return total + self.target.worst_case(least) - Spend(calls=1)

    def first_request(self, draw: RolloutSpec, files: dict[str, File]) -> Request:
        chat = self.conversation(draw, draw.case.most_turns > 1)
        return chat.request(draw.case.task, self._images_of(draw.case.all_turns[0]), files)

    def conversation(self, draw: RolloutSpec, has_turns: bool) -> Conversation:
        """A new one, with the case's earlier messages, `vars` and tools."""
        subject, backend = draw.subject.filled(draw.case.vars), self.target_of(draw.subject).backend
        specs = subject.tools if subject.target else self.suite.subject.tools
        opening = replace(
            self._opening(replace(draw, subject=subject)),
            history=draw.case.messages,
            keep_session=has_turns and not backend.takes_messages,
        )
        if template := None if draw.case.lacks else draw.case.template:
            opening = _with_template(opening, draw.case, template, subject)
        return Conversation(
            opening=opening,
            is_rendered=template is not None,
            tools=with_tools(skill_file_tool(subject.files_on_demand), [*specs, *draw.case.tools]),
            most_calls=backend.spec.max_turns,
            vars=draw.case.vars,
        )

    def _opening(self, draw: RolloutSpec) -> Request:
        subject, backend = draw.subject, self.target_of(draw.subject).backend
        folder = None
        if backend.agentic and subject.text:
            prompts = subject.sent_prompts | {"SKILL.md": subject.prompt}
            installed = {
                name: File(prompts[name].encode()) for name in ("SKILL.md", *subject.other_prompts)
            }
            folder = SkillFolder(
                name=subject.name,
                files={**subject.files, **installed},
                forced=not (draw.case.trigger or draw.case.unforced),
                siblings={
                    name: File(text.encode())
                    for name, text in (subject.siblings if draw.case.trigger else {}).items()
                },
            )
        texts = [subject.instructions, "" if backend.agentic else subject.chat_prompt]
        skill_files = subject.sent_references | subject.sent_prompts
        if subject.is_no_skill:  # An app still looks its prompts up by name.
            skill_files = dict.fromkeys(self.suite.subject.prompts, "")
        return Request(
            purpose="target",
            system="\n\n".join(filter(None, texts)),
            prompt="",
            trial=draw.trial,
            max_tokens=self.reply_tokens_of(subject),
            skill_files=skill_files,
            skill=folder,
            checkout=draw.case.checkout if backend.agentic else None,
            mcp=dict((subject if subject.target else self.suite.subject).mcp),
            private_paths=self._hidden_from_agents if backend.agentic else (),
            pass_env=tuple(self.suite.settings.pass_env),
        )

    def reply(
        self, draw: RolloutSpec, task: str, response: Response, workspace: Path | None, judge: Judge
    ) -> Reply:
        hiding, target = _HidingJudge(judge), self.target_of(draw.subject).backend
        suite, _ = self._origin_of(draw.case)
        usage = response.usage if "price" in draw.case.needs else None
        context = Context(
            task=task,
            reference_text=draw.case.reference_text,
            suite_dir=suite.folder,
            case_dir=draw.case.source.parent,
            judge=hiding,
            redact=hiding.hide,
            settle=partial(self.judgments.settle, draw),
            judge_name=suite.settings.judge.model if suite.settings.judge else "",
            briefing=partial(self._briefing, draw),
            seconds=response.seconds,
            dollars=self.target_of(draw.subject).price(usage) if usage else None,
            has_tools=target.agentic or target.returns_tool_calls,
            sandbox=self.suite.settings.sandbox,
            project_dir=suite.root,
            private=self.private_paths,
            pass_env=tuple(self.suite.settings.pass_env),
            secret_env=self.suite.settings.key_variables,
        )
        return Reply(
            response.text,
            tool_calls=response.tool_calls,
            workspace=workspace,
            usage=response.usage,
            stop=response.stop,
            stop_detail=response.stop_detail,
            skill_triggered=response.skill_triggered,
            _context=context,
        )

    def ask_judge(
        self,
        draw: RolloutSpec,
        images: tuple[Image, ...],
        system: str,
        prompt: str,
        schema: dict[str, Any],
        read: Callable[[str], T],
    ) -> T:
        question = replace(judge_question(system, prompt, schema, read, draw.trial), images=images)
        value, key = self._judge_of(draw.case).ask_with_key(question)
        self.judgments.note_call(draw, prompt, key)
        return value

    def _judge_of(self, case: Case | None) -> Model:
        suite, get_judge = self._origin_of(case)
        judge = get_judge()
        self._judges.add(get_judge)
        if judge.small and not suite.settings.judge:  # No plan could see this for a test.
            raise CaseError(f"{SMALL_JUDGE}\n    fix: name one with --skillopt-judge")
        self._models.add(judge)
        return judge

    def _briefing(self, draw: RolloutSpec) -> Briefing:
        window = None
        with suppress(SkilloptError):  # Asking the judge will raise it, if it is asked.
            window = self._origin_of(draw.case)[1]().context_window
        return briefing_for(draw.subject, self.suite.subject, window)

    def _origin_of(self, case: Case | None) -> tuple[Suite, Callable[[], Model]]:
        return self._former.get(case.id if case else "", (self.suite, self._judge))

    def _is_deterministic(self, model: Model) -> bool:
        """The setting speaks of the target, so of the judge only if that is the same model."""
        target, said = model.backend, self.suite.settings.deterministic
        if not (target.deterministic if said is None else said):
            return False
        if self._has_timed_cases:
            return False
        judges = [judge().backend for judge in list(self._judges)]
        return all(each.deterministic or each.spec == self.target.backend.spec for each in judges)

    def reply_tokens_of(self, subject: Subject) -> int:
        backend = self.target_of(subject).backend
        setting = (
            subject.max_reply_tokens if subject.target else self.suite.settings.max_reply_tokens
        )
        return backend.spec.max_reply_tokens or setting or backend.reply_tokens("target")

    @cached_property
    def _hidden_from_agents(self) -> tuple[str, ...]:
        """Case files and Python tests hold the answers. So do stored replies and reports."""
        root = self.suite.root
        paths = {root / STORE_FOLDER, root / OUT_FOLDER, *self.private_paths}
        paths |= set(filter(Path.exists, [self.suite.folder / MARKS_NAME]))
        paths |= {path for case in self._cases for path in case.answer_paths}
        paths |= self.suite.settings_files if self.suite.settings.mcp else set()  # For their keys.
        # `--out /tmp` must not shut the agent out of its own workspace.
        workspaces = Path(tempfile.gettempdir())
        hidden = (path for path in map(absolute, paths) if not workspaces.is_relative_to(path))
        return tuple(sorted(map(str, hidden)))

    def _passes(self, request: Request, response: Response) -> bool | None:
        for case in self.suite.cases:
            is_simple = not (needs_judge(case) or case.further_inputs or request.tools)
            if case.task == request.prompt and case.grader and is_simple:
                return bool(self.grade_reply(case, request.files, response).hard)
        return None

    def grade_reply(self, case: Case, inputs: Files, response: Response) -> Grade:
        """For a case of one message, a reply that no rollout of it gave."""
        assert case.grader is not None
        files = response._workspace_after(inputs)
        draw = RolloutSpec(self.suite.subject, case)
        return self._grade(draw, (), case.grader, case.task, files, response)

    def _calls_in(self, draw: RolloutSpec) -> int:
        usual = usual_calls(draw.case, draw.subject)
        if usual == 1 and not draw.case.python:
            return 1
        return max([usual, *(len(rollout.transcript.keys) for rollout in self.finished())])

    def _roll_out(self, draw: RolloutSpec) -> Rollout:
        case, dialogue = draw.case, None
        outcome: Grade | SkilloptError
        try:
            self.shared.halt.check()
            chat = self.conversation(draw, case.most_turns > 1)
            dialogue = Dialogue(
                case=case,
                chat=chat,
                ask_target=self.target_of(draw.subject).call,
                ask_user=partial(self._ask_user, draw, chat),
                images_of=self._images_of,
                grade=partial(self._grade, draw, chat.images),
            )
            outcome = dialogue.run()
        except SkilloptError as error:
            outcome = error.with_traceback(None)
        except Exception as error:
            why = error if isinstance(error, GraderError) else repr(error)
            outcome = CaseError(f"{case.id} could not be graded: {why}")
        transcript = dialogue.transcript() if dialogue else Transcript(task=case.task)
        return Rollout(draw, transcript, outcome)

    def _images_of(self, turn: Turn) -> list[Image]:
        return [self._read_image(path, name) for name, path in turn.images.items()]

    def _ask_user(self, draw: RolloutSpec, chat: Conversation) -> str:
        assert draw.case.simulated_user is not None
        question = next_message(draw.case.simulated_user, chat, draw.trial)
        return self._judge_of(draw.case).ask_for(question)

    def _grade(
        self,
        draw: RolloutSpec,
        images: Sequence[Image],
        grader: Grader,
        task: str,
        files: dict[str, File],
        response: Response,
    ) -> Grade:
        with self._workspace(draw, files) as workspace:
            judge = partial(self.ask_judge, draw, tuple(images))
            grade = grader(self.reply(draw, task, response, workspace, judge))
        if not (isinstance(grade, Grade) and grade.hard in (0, 1) and 0 <= grade.soft <= 1):
            raise GraderError(f"{grader.type} gave {grade!r}, not a Grade between 0 and 1")
        if response.siblings_loaded and not grade.hard:
            taken = f"the agent loaded another skill: {', '.join(response.siblings_loaded)}"
            grade = replace(grade, detail=f"{grade.detail}\n{taken}")
        return grade

    @contextmanager
    def _workspace(self, draw: RolloutSpec, files: dict[str, File]) -> Iterator[Path | None]:
        """The workspace as the agent left it, rebuilt from the store for each grading."""
        if not self.target_of(draw.subject).backend.agentic:
            yield None
            return
        with Scratch("grade") as folder:
            write_files(folder, files)
            yield folder


class _HidingJudge:
    """Long evidence is redacted before it is cut. The rest must then get the same placeholders."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._placeholders: Placeholders | None = None

    def hide(self, text: str) -> str:
        self._placeholders = self._placeholders or Placeholders([text])
        return self._placeholders.hide(text)

    def __call__(
        self, system: str, prompt: str, schema: dict[str, Any], read: Callable[[str], T], /
    ) -> T:
        __tracebackhide__ = True
        return self._judge(
            system, self.hide(prompt) if self._placeholders else prompt, schema, read
        )


def needs_judge(case: Case) -> bool:
    return "judge" in case.needs


def judge_calls(case: Case) -> int:
    """One for each reply that it grades, and one for each message that it may write as the user."""
    graded = sum("judge" in turn.grader._needs() for turn in case.all_turns if turn.grader)
    return graded + (case.most_turns - 1 if case.simulated_user else 0)


def usual_calls(case: Case, subject: Subject) -> int:
    """Of the target. A turn with tools is taken to be one round of calls, and then the reply."""
    has_tools = case.tools or subject.tools or subject.files_on_demand
    return case.most_turns * (2 if has_tools else 1)


def _with_template(
    opening: Request, case: Case, template: PromptTemplate, subject: Subject
) -> Request:
    """Without the prompt under test, a probe sends the test's values alone."""
    if subject.is_no_skill and template.name in template.under_test:
        return replace(opening, prompt=case.task)
    blank = dict.fromkeys(template.under_test, "")
    try:
        system, history, prompt, _ = template.render(
            blank if subject.is_no_skill else subject.prompts
        )
    except ValueError as error:
        cause = f"case {case.id} cannot be sent: {error}"
        raise InputError(Problem(template.name, cause, "correct the prompt")) from None
    if case.sends_the_subject:
        opening = replace(opening, system=subject.instructions, skill=None)
    system = "\n\n".join(filter(None, [opening.system, system]))
    return replace(opening, system=system, history=history, prompt=prompt)
