"""The judge of a `rubric` that names a model and is used outside any suite."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pytest_skillopt._api.call import errors_for_python
from pytest_skillopt._core.errors import SkilloptError
from pytest_skillopt._library.plugins import Plugins
from pytest_skillopt._library.rootdir import rootdir_for
from pytest_skillopt._modes.roles import spec_for
from pytest_skillopt._modes.run import Run
from pytest_skillopt._rollouts.judgments import judge_question
from pytest_skillopt._suites.settings_files import Layer
from pytest_skillopt._suites.suite import load_settings
from skillopt_graders import GraderError

T = TypeVar("T")


def ask_named_judge(
    name: str, system: str, prompt: str, schema: dict[str, Any], read: Callable[[str], T]
) -> T:
    """With the project's settings, plugins and store, as in a suite."""
    try:
        with errors_for_python():
            root = rootdir_for(Path.cwd())
            settings = load_settings(root, root, [Layer("rubric()", {"judge": name})])
            backends = Plugins(root).extensions(Path.cwd()).backends
            with Run(root, [settings], attended=False) as run:
                judge = run.model(spec_for("judge", settings), settings, backends=backends)
                judge.refuse_cost_cap_without_price()
                return judge.ask_for(judge_question(system, prompt, schema, read))
    except SkilloptError as error:
        raise GraderError(str(error)) from None
