import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillopt._gate.comparison import FIRST_DRAWS_ALPHA, LOOKS
from pytest_skillopt._gate.statistics import (
    ALPHA,
    FEWEST_TO_SHOW_A_GAIN,
    Table,
    gain,
    sign_p,
    stratified_p,
)


def tables(most_draws):
    def of(draws):
        return st.builds(Table, st.integers(0, draws), st.integers(0, draws), st.just(draws))

    return st.integers(1, most_draws).flatmap(of)


@pytest.fixture(scope="module")
def stats():
    return pytest.importorskip("scipy.stats")


@given(tables(60))
def test_one_case_is_fishers_exact_test(stats, table):
    first, second, draws = table
    counts = [[first, draws - first], [second, draws - second]]
    wanted = stats.fisher_exact(counts, alternative="greater").pvalue
    assert stratified_p([table]) == pytest.approx(wanted, rel=1e-9, abs=0)


@given(st.lists(tables(3), max_size=3))
def test_several_cases_agree_with_dealing_the_draws_in_every_way(cases):
    def deals(first, second, draws):
        outcomes = [1] * (first + second) + [0] * (2 * draws - first - second)
        return [sum(hand) for hand in itertools.combinations(outcomes, draws)]

    totals = [sum(deal) for deal in itertools.product(*(deals(*case) for case in cases))]
    observed = sum(case.first for case in cases)
    assert stratified_p(cases) == pytest.approx(sum(t >= observed for t in totals) / len(totals))


@pytest.mark.parametrize(("wins", "losses"), [(0, 1), (5, 0), (7, 3), (3, 7), (1080, 990)])
def test_single_draws_and_the_sign_test_are_binomial(stats, wins, losses):
    wanted = pytest.approx(stats.binomtest(wins, wins + losses, alternative="greater").pvalue)
    ties = [Table(1, 1, 1), Table(0, 0, 1)]
    assert stratified_p([Table(1, 0, 1)] * wins + [Table(0, 1, 1)] * losses + ties) == wanted
    assert sign_p(wins, losses) == wanted


def test_no_evidence_gives_a_p_of_one():
    assert stratified_p([]) == stratified_p([Table(4, 4, 4)]) == sign_p(0, 0) == 1


def test_the_looks_share_the_error_rate():
    assert math.fsum([FIRST_DRAWS_ALPHA, *(alpha for _, alpha in LOOKS)]) == pytest.approx(ALPHA)


@pytest.mark.parametrize("cases", [4, 12, 40])
@pytest.mark.parametrize(("win", "loss"), [(0.25, 0.25), (0.05, 0.05), (0.3, 0.05), (0.8, 0.05)])
def test_the_interval_covers_the_true_gain(stats, cases, win, loss):
    """Summed over every outcome, so nothing is left to chance. The interval is approximate."""
    outcomes = [(w, n, cases - w - n) for w in range(cases + 1) for n in range(cases + 1 - w)]
    chances = stats.multinomial.pmf(outcomes, cases, [win, loss, 1 - win - loss])
    gains = [gain([1] * wins + [-1] * losses + [0] * ties) for wins, losses, ties in outcomes]
    weighed = list(zip(chances, gains, strict=True))

    assert sum(chance for chance, g in weighed if g.low <= win - loss <= g.high) >= 0.93
    if win == loss:
        assert sum(chance for chance, g in weighed if g.beyond_noise) <= ALPHA


def test_too_few_cases_can_never_show_a_gain():
    assert not gain([1] * (FEWEST_TO_SHOW_A_GAIN - 1)).beyond_noise
    assert gain([1] * FEWEST_TO_SHOW_A_GAIN).beyond_noise


@given(st.lists(st.integers(-4, 4).map(lambda quarters: quarters / 4), min_size=1, max_size=60))
def test_the_interval_holds_the_mean_and_a_loss_mirrors_a_gain(differences):
    found, mirrored = gain(differences), gain([-d for d in differences])
    assert -1 <= found.low <= found.mean <= found.high <= 1
    assert (mirrored.low, mirrored.high) == pytest.approx((-found.high, -found.low))
