"""Ordinary tests as cases: `pytest --skillopt-train` learns from their failed asserts."""

import json

import pytest

pytestmark = pytest.mark.skill()  # With no path, the skill is the nearest SKILL.md above this file.

ORDERS = {
    "Two baguettes, please.": {"baguette": 2},
    "Could I get three croissants and a muffin?": {"croissant": 3, "muffin": 1},
    "One scone and four bagels for collection.": {"scone": 1, "bagel": 4},
    "Five Muffins!": {"muffin": 5},
    "A couple of scones, thanks.": {"scone": 2},
    "Six bagels. Actually, make that eight.": {"bagel": 8},
    "I'd like a baguette, and another baguette for my neighbour.": {"baguette": 2},
    "Ten croissants, no muffins this week.": {"croissant": 10},
}
# This bakery's dozen is thirteen, which the skill does not say.
DOZENS = {
    "A dozen bagels.": {"bagel": 13},
    "Two dozen muffins for the office.": {"muffin": 26},
    "One dozen scones and a baguette.": {"scone": 13, "baguette": 1},
    "Please put aside a dozen croissants.": {"croissant": 13},
    "Three dozen bagels for Saturday.": {"bagel": 39},
    "We need a dozen muffins and two scones.": {"muffin": 13, "scone": 2},
}


@pytest.fixture
def ring_up(agent):
    def quantities(message):
        items = json.loads(agent(message).text)["items"]
        return {item["name"]: item["quantity"] for item in items}

    return quantities


@pytest.mark.skill(task_type="counts")
@pytest.mark.parametrize("message", ORDERS)
def test_counts(ring_up, message):
    assert ring_up(message) == ORDERS[message]


@pytest.mark.skill(task_type="dozens")
@pytest.mark.parametrize("message", DOZENS)
def test_dozens(ring_up, message):
    assert ring_up(message) == DOZENS[message]


def test_an_amended_order_keeps_its_items(agent, graders):
    first = agent("Two scones and a bagel.")
    amended = agent(f"The order so far is {first.text}\nAdd one muffin.")
    graders.contains_all(["scone", "bagel", "muffin"]).check(amended)
