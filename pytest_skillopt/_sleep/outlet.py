"""The one exit: all that Sleep prints or writes passes through here, and is redacted."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_skillopt._core.errors import SkilloptError
from pytest_skillopt._core.files import write_atomically
from pytest_skillopt._core.live_files import make_folders
from pytest_skillopt._core.redaction import redact, redact_all
from pytest_skillopt._core.text import printable

REDACTION_IS_OFF = (
    "REDACTION IS OFF (redact_secrets: false): secrets in transcripts are sent to the model, "
    "stored and shown."
)


@dataclass(frozen=True)
class Outlet:
    redacting: bool = True

    def clean(self, text: str) -> str:
        return redact(text) if self.redacting else text

    def clean_all(self, value: Any) -> Any:
        return redact_all(value) if self.redacting else value

    def _json(self, value: Any, indent: int | None = 2) -> str:
        return json.dumps(self.clean_all(value), indent=indent, ensure_ascii=False) + "\n"

    def say(self, text: str) -> None:
        print(printable(self.clean(text)))

    def say_json(self, value: Any) -> None:
        print(json.dumps(self.clean_all(value), indent=2))

    def warn(self, text: str) -> None:
        print(printable(self.clean(f"warning: {text}")), file=sys.stderr)

    def write(self, path: Path, text: str) -> None:
        _write(path, self.clean(text))

    def write_json(self, path: Path, value: Any) -> None:
        _write(path, self._json(value))

    def write_json_lines(self, path: Path, values: list[Any]) -> None:
        _write(path, "".join(self._json(value, indent=None) for value in values))


def _write(path: Path, text: str) -> None:
    try:
        make_folders(path.parent)
        write_atomically(path, text.encode(errors="replace"), 0o600)
    except OSError as error:
        raise SkilloptError(f"cannot write {path}: {error.strerror}") from None
