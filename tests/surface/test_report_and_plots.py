import os
import re
import stat
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure
from surface_cases import CAUTION, DOUBT, LADDER, SUPPORT, comparison, estimate, log

import fdvf_fast as ff
from fdvf_fast.errors import Notice
from fdvf_fast.results.files import replacing
from fdvf_fast.results.pages import report
from fdvf_fast.wording import span

HOSTILE = '<script>"x"</script> $\\bad{$ & 方針'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.open, self.text = [], [], [], {}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key.endswith(("href", "src"))]
        self.open += [tag] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        for tag in set(self.open):
            self.text[tag] = self.text.get(tag, "") + data


@pytest.fixture
def words(tmp_path, monkeypatch):
    """The page's text by element, without the slow charts."""
    monkeypatch.setattr(report, "inline_figure", lambda chart, caption: "")
    return lambda result, **keywords: Page(result.report(tmp_path / "r.html", **keywords)).text


@pytest.mark.parametrize(
    ("values", "headline"),
    [
        ([2], "a is better than the logging policy."),
        ([0], "a is worse than the logging policy."),
        ([1], "a is not clearly different from the logging policy."),
        ([0, 1], "No policy is shown to be better than the logging policy."),
        ([2, 0, 2], "a and c are better than the logging policy."),
        ([2, 2, 2], "a, b and c are better than the logging policy."),
        ([2, 2, 2, 2, 0], "4 of 5 policies are better than the logging policy."),
    ],
)
def test_the_report_opens_with_the_decision(words, values, headline):
    estimates = [estimate(name, float(value)) for name, value in zip("abcde", values, strict=False)]
    assert words(comparison(estimates))["h1"] == headline


def test_an_unreliable_estimate_never_reads_as_a_verdict(words):
    doubted = estimate("a", 8.0, warnings=[DOUBT])
    text = words(comparison([doubted]))
    assert text["h1"] == "This log gives no verdict on whether a beats the logging policy."
    assert "Something is wrong." in text["div"] and "do not act" in text["div"]
    assert not any(char.isdigit() for char in text["strong"])
    text = words(comparison([doubted, estimate("b", 2.0, warnings=[CAUTION])]))
    assert text["h1"] == "b is better than the logging policy. There is no verdict on 1 of the 2."
    assert "Something is odd." in text["li"]


def test_methods_that_contradict_each_other_are_reported(words):
    text = words(comparison([estimate("a", 2.0)], [estimate("a", 0.0, method="dr")]))
    assert "auto is contradicted by dr" in text["td"]
    assert "contradict each other" in text["main"] and "No check found" not in text["main"]


def test_the_report_takes_a_baseline_and_several_rewards(words):
    groups = [
        [estimate("a", 2.0, reward=r), estimate("b", b, reward=r)]
        for r, b in (("x", 3.0), ("y", 0.0))
    ]
    text = words(comparison(*groups), baseline="a")
    assert text["h1"] == "b is better than a on x." and "It is worse on y." in text["div"]
    assert "no other policy" in words(comparison([estimate("a", 2.0)]), baseline="a")["h1"]


def test_labels_stay_text_and_the_page_stands_alone(tmp_path, recwarn):
    ladder = [rung | {"rung": HOSTILE, "verdict": HOSTILE} for rung in LADDER]
    notice = Notice("odd", HOSTILE, HOSTILE)
    found = estimate(HOSTILE, 2.0, 0.1, [notice], reward=HOSTILE, ladder=ladder, choice=HOSTILE)
    with rc_context({"text.usetex": True}):
        page = Page(comparison([found]).report(tmp_path / "r.html", title=HOSTILE))
    assert "script" not in page.tags and page.tags.count("svg") == 5 and not page.open
    assert all(link.startswith("#") for link in page.links)
    for element in "title", "h1", "li", "td", "svg":
        assert HOSTILE in page.text[element]
    assert not recwarn.list


def test_the_report_speaks_of_customers_and_weeks(words):
    rows = log(800).rename({"episode": "customer_id", "step": "week", "reward": "steps"})
    rows = rows.with_columns((pl.col("customer_id") % 2).alias(HOSTILE))
    logs = ff.Logs(rows, episode="customer_id", step="week", reward="steps")
    result = ff.compare(
        logs, {"one step": [[0.5, 0.25, 0.25]] * 4}, ["wpdis"], by=HOSTILE, by_step=True
    )
    text = words(result)
    for said in text["main"], str(result):
        assert "steps per customer" in said and "800 customers of 6 weeks" in said
        ours = re.sub("one step|'steps'|steps per|by_step", "", said)
        assert "episode" not in ours.lower() and not re.search(r"\bstep\b", ours)
    assert f"By {HOSTILE}" in text["h2"] and "By week" in text["h2"]
    for row in result.verdicts().drop_nulls("segment").iter_rows(named=True):
        assert span((row["lower"], row["upper"]), row["stderr"], signed=True) in text["td"]


def test_numbers_that_are_not_finite_can_be_drawn(tmp_path):
    broken = [estimate("a", np.nan, np.nan, [DOUBT]), estimate("b", 1e300, 1e150, [DOUBT])]
    page = Page(comparison(broken).report(tmp_path / "r.html"))
    assert "off scale at 1e+300" in page.text["svg"]


def test_a_chart_puts_each_estimate_where_it_belongs():
    result = comparison([estimate("a", 2.0), estimate("b", 1e6, 1e5, [DOUBT])])
    ax = result.plot(ax=Figure().add_subplot())
    drawn = [tuple(line.get_xdata()) for line in ax.lines]
    assert (2.0,) in drawn and (1.8, 2.2) in drawn and ax.get_xlim()[1] < 10
    assert [text.get_text() for text in ax.texts][1] == "b, auto (unreliable, off scale at 1e+06)"
    ax = result.plot("differences", ax=Figure().add_subplot())
    assert (1.0,) in [tuple(line.get_xdata()) for line in ax.lines]


def test_an_estimate_plots_its_readings_by_step():
    found = ff.evaluate(log(), SUPPORT, "wpdis")
    ax = found.plot("coverage", ax=Figure().add_subplot())
    sizes = found.diagnostics.steps["effective_sample_size"]
    assert list(ax.lines[1].get_ydata()) == sizes.to_list()
    with pytest.raises(ff.InputError, match=r"can plot \['value', 'weights', 'coverage'\]"):
        found.plot("ladder")


def test_the_ladder_is_the_default_plot_and_opens_a_figure():
    pyplot.switch_backend("agg")
    ax = estimate("a", 2.0, ladder=LADDER).plot()
    labels = [text.get_text() for text in ax.texts]
    assert labels == [
        "first (not used, off scale at 1e+09)",
        "second (100% of the answer)",
        "answer",
    ]
    assert pyplot.gcf() is ax.figure
    pyplot.close(ax.figure)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "kept.html"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with pytest.raises(ff.InputError, match="does not exist"), replacing(tmp_path / "no" / "file"):
        pass


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, modes and pipes")
def test_writing_keeps_links_modes_and_pipes(tmp_path):
    path, link, pipe = tmp_path / "file", tmp_path / "link", tmp_path / "pipe"
    path.touch(0o600)
    link.symlink_to(path)
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    for destination in link, pipe:
        with replacing(destination) as file:
            file.write(b"new")
    assert link.is_symlink() and path.read_bytes() == os.read(reader, 9) == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    os.close(reader)
