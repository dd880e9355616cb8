"""One trial: a run under a fault, a look at what it left, the same command again, and a look."""

import shutil
from dataclasses import dataclass, field
from itertools import count, islice

from support.campaign import invariants as check
from support.campaign.faults import KINDS, SECONDS_TO_GIVE_UP, TWINS, Fault, Weather, draw_fault
from support.campaign.scenarios import SCENARIOS
from support.chat_server import ChatServer


@dataclass
class Trial:
    scenario: str
    fault: Fault
    hit: bool = False
    """Whether the fault came about. A run may end before its moment."""
    stopped: bool = False
    paid_twice: int = 0
    findings: list = field(default_factory=list)
    """Pairs of an invariant and what broke it."""
    output: str = ""

    def note(self, invariant, findings):
        self.findings += [(invariant, finding) for finding in findings]

    def __str__(self):
        lines = (f"  {invariant}: {finding}" for invariant, finding in self.findings)
        return "\n".join([f"{self.scenario}, {self.fault}", *lines])


def schedule(runs, first_seed=0):
    """Scenario, kind and seed for each run. The strikes, which vary most, get the larger share."""
    kinds = (*KINDS, "full disk", "Ctrl-C", *["SIGKILL"] * 2)
    rounds = ((name, kind) for _ in count() for kind in kinds for name in SCENARIOS)
    return [(*pair, seed) for seed, pair in enumerate(islice(rounds, runs), first_seed)]


class Ground:
    """One scenario's folder and server, for any number of trials."""

    def __init__(self, name, folder, launcher):
        self.name = name
        self.scenario = SCENARIOS[name](folder / "now")
        self._folder = folder
        self._launcher = launcher
        self._weather = Weather(self.scenario.reply)
        self._server = ChatServer(self._weather)
        self._references = {}

    def __enter__(self):
        self._server.__enter__()
        return self

    def __exit__(self, *_):
        self._server.__exit__()

    def reference(self, used):
        """With `used`, the project has had an earlier run."""
        if used not in self._references:
            scenario = self.scenario
            scenario.prepare()
            if used:
                self._run_undisturbed()
            scenario.move_on()
            shutil.copytree(scenario.root, self._folder / f"start-{used}")
            earlier = scenario.latest()
            moments = self._run_undisturbed().moments
            assert scenario.has_learned()
            self._references[used] = check.Reference(
                scenario.result(),
                check.grades_in(scenario),
                self._weather.answered,
                moments,
                earlier,
            )
        return self._references[used]

    def draw(self, kind, seed):
        reference = self.reference(_is_used(seed))
        return draw_fault(kind, seed, reference.moments, reference.answered.total())

    def trial(self, fault):
        scenario, weather, used = self.scenario, self._weather, _is_used(fault.seed)
        reference, trial = self.reference(used), Trial(self.name, fault)
        shutil.rmtree(scenario.root)
        shutil.copytree(self._folder / f"start-{used}", scenario.root)

        if fault.service == "hang":
            scenario.configure(timeout=SECONDS_TO_GIVE_UP)
        endings = self._run(fault)
        first = weather.answered
        trial.hit = endings[0].struck if fault.strike else bool(weather.bad) or fault.kind == TWINS
        trial.stopped = all(ending.code for ending in endings)
        self._look(trial, reference, endings)
        if not any(name == check.FILES for name, _ in trial.findings):
            trial.note(check.REPORT, check.stale_reports(scenario, reference, weather))
        if fault.kind != "SIGKILL":
            trial.note(check.LEFT, check.left_worktrees(scenario))
        if fault.kind == TWINS and trial.stopped:
            trial.note(check.ENDS, ["neither twin finished"])

        scenario.configure()
        [resumed] = self._run(None)
        trial.paid_twice = check.paid_twice(reference, first, weather.answered, fault)
        trial.note(check.CALLS, check.lost_calls(scenario, trial.paid_twice, fault))
        self._look(trial, reference, [resumed])
        trial.note(check.LEFT, check.left_on_disk(scenario))
        trial.note(check.RESUMED, check.wrong_end(scenario, reference, resumed))
        return trial

    def _look(self, trial, reference, endings):
        trial.output += "".join(f"{each.output}[exit {each.code}]\n" for each in endings)
        trial.note(check.ENDS, ("it was stuck" for ending in endings if ending.stuck))
        trial.note(check.LEFT, check.left_running(endings))
        trial.note(check.FILES, broken := list(check.broken_files(self.scenario, trial.fault)))
        if not broken:
            trial.note(
                check.SCORE, check.wrong_scores(self.scenario, reference, endings, self._weather)
            )

    def _run(self, fault):
        scenario = self.scenario
        self._weather.set(fault)
        strike, copies = fault and fault.strike, 2 if fault and fault.kind == TWINS else 1
        env = scenario.env | self._server.env
        return self._launcher.run(scenario.argv, scenario.project, env, strike, copies)

    def _run_undisturbed(self):
        [ending] = self._run(None)
        assert ending.code == 0, ending.output
        return ending


def _is_used(seed):
    return seed % 3 != 0
