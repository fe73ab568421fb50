"""The manual's recipes give the values that their rows give by hand."""

import re
from pathlib import Path

import pytest

import fdvf_fast as ff
from fdvf_fast.loading import load

RECIPES = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
BY_HAND = {
    "A row for each person": (4 * 3 + 2 * 2) / 3,
    "RLlib": ((2 * 1 + 2 * 2) + (2 / 3 * 2 * 4)) / 2,
    "Minari": ((2 * 1) + (2 * 1 + 4 * 2)) / 2,
    "scope-rl": ((2 * 1 + 4 * 2) + (2 * 0.5)) / 2,
    "d3rlpy": ((2 * 1 + 4 * 2) + (2 * 3) + (2 * 1) + (2 * 2 + 4 * 1)) / 4,
    "Open Bandit": (1 / 3 / 0.5 + 1 / 3 / 0.25) / 4,
    "obp": (0.2 / 0.5 + 0.9 / 0.25) / 3,
}
CUT_OFF = {"RLlib": 1, "Minari": 1, "scope-rl": 1, "d3rlpy": 2}


def test_every_recipe_has_a_value():
    assert re.findall(r"^## (.*)", RECIPES, re.MULTILINE) == list(BY_HAND)


@pytest.mark.parametrize("title", BY_HAND)
def test_a_recipe_gives_its_value(title):
    names = {}
    for section in RECIPES, RECIPES.split(f"## {title}\n")[1]:
        exec(section.split("```python")[1].split("```")[0], names)
    assert names["estimate"].value == pytest.approx(BY_HAND[title], rel=1e-12)
    with load(names["logs"], behavior=ff.Counts()) as (dataset,):
        assert dataset.censored.sum() == CUT_OFF.get(title, 0)
