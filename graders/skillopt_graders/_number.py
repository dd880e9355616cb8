"""The `number` grader."""

import re
from collections import deque
from decimal import MAX_EMAX, Context, Decimal
from typing import Annotated

from pydantic import Field

from skillopt_graders._grader import Grade, all_or_nothing, shortened
from skillopt_graders._text import TextGrader

_NUMBER = re.compile(
    r"""
    (?<![A-Za-z0-9])                           # not the 3 of Q3, nor the hyphen of 5-7
    (?P<minus>[-−][$€£¥]?)?
    (?P<digits>
        (?: (?:\d{1,3}(?:,\d{3})+(?!\d) | \d+) (?:\.\d+)? | (?<!\.)\.\d+ )
        (?: [eE][-+]?\d{1,3}(?!\d) )?
    )
    """,
    re.VERBOSE | re.ASCII,
)
_ARITHMETIC = Context(Emax=MAX_EMAX)


class Number(TextGrader):
    """The last number in the text is the expected one."""

    type: str = "number"
    expect: Decimal
    tolerance: Annotated[Decimal, Field(ge=0)] = Decimal(0)
    """The largest difference that passes."""

    def grade_text(self, text: str) -> Grade:
        wanted = f"expected {self.expect}" + (f" ± {self.tolerance}" if self.tolerance else "")
        last = deque(_NUMBER.finditer(text), maxlen=1)
        if not last:
            return Grade(0, 0.0, f"{wanted}, found no number")
        found = ("-" if last[0]["minus"] else "") + last[0]["digits"].replace(",", "")
        passed = _ARITHMETIC.subtract(Decimal(found), self.expect).copy_abs() <= self.tolerance
        return all_or_nothing(passed, f"{wanted}, the last number is {shortened(found)}")

    def _answer(self) -> str | None:
        return self._sole_answer(str(self.expect))

    def _wanted(self) -> tuple[str, ...]:
        return () if self.tolerance else (str(self.expect),)
