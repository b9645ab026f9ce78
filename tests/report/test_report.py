import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import SQUARE

import elmjax
from elmjax.report import progress
from elmjax.store import folder as files


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.text, self.races = [], "", []
        self.feed((run.folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.tags and self.tags[-1] == ("script", {"type": "application/json"}) and data.strip():
            self.races.append(json.loads(data))
        else:
            self.text += data


def test_the_report_shows_the_run_and_needs_no_network(finished):
    page = Page(finished)
    addresses = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert len(addresses) > 3 and all(address.startswith("data:") for address in addresses)
    cells = [a for tag, a in page.tags if tag == "rect" and a["width"] == "1"]
    assert len(cells) == finished.summary["niches"]
    assert finished.best.program in page.text
    assert finished.best.diff.split("\n", 2)[2] in page.text
    assert all(status in page.text for status in finished.summary["statuses"])


def test_the_animation_is_the_race_that_was_scored(finished):
    race = Page(finished).races[0]
    x = np.array(race["frames"])[:, 0::2].mean(axis=1) * race["unit"]
    assert abs(x[-1] - x[0]) == pytest.approx(finished.best.outcome.fitness, abs=0.05)


def test_markup_in_a_program_stays_text(tmp_path, capsys):
    comment = "  # </script><b>[/red] {{ 7*7 }} \x1b[2J"
    marked = SQUARE.replace("\n", comment + "\n")
    run = elmjax.evolve(mutator="ast", evaluations=20, batch=20, start=marked, out=tmp_path / "<i>")
    page = Page(run)
    assert not {"b", "i"} & {tag for tag, _ in page.tags}
    assert "# </script><b>[/red] {{ 7*7 }} \\x1b[2J" in page.text
    line = (
        r"20/20 evaluations, [\d.,]+/s, 0:00:00 left \| \d+ niches, best [\d.]+ \| failures: .*\n"
    )
    assert re.fullmatch(line, capsys.readouterr().err)


def test_a_run_of_the_seed_alone_has_a_report(tmp_path):
    run = elmjax.evolve(mutator="ast", evaluations=0, out=tmp_path)
    assert len(Page(run).races) == 1 and run.summary["statuses"] == {}


def test_progress_is_redrawn_in_place_on_a_terminal(finished, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with progress.show_progress(finished.summary, 400, True):
        pass
    shown = capsys.readouterr().err
    assert "200/400 evaluations" in shown and "\x1b[2K" in shown


def test_programs_outside_the_map_are_counted_and_shown(tmp_path):
    narrow = {"bounds": {"height": [9.9, 10.1]}}
    run = elmjax.evolve(mutator="ast", evaluations=40, batch=40, map=narrow, out=tmp_path)
    outside = sum(candidate.outcome.status == "out_of_range" for candidate in run)
    assert outside > 1 and f" {outside} programs fell outside" in Page(run).text


def test_a_setting_that_is_stored_under_its_alias_sets_no_training_apart(tmp_path):
    spellings = [{"trace": 0.5}, {"gae_lambda": 0.5}, {"trace": 0.7}]
    for seed, ppo in enumerate(spellings):
        (tmp_path / str(seed)).mkdir()
        manifest = files.Training({"seed": seed, "ppo": ppo}, {}, "stage3")
        files.write_json(tmp_path / str(seed) / files.TRAINING, manifest)
    page = elmjax.compare([tmp_path / seed for seed in "012"], out=tmp_path / "page.html")
    labels = re.findall(r"</i>([^<]*)<br>", page.read_text("utf-8"))
    assert labels == ["ppo.gae_lambda 0.5", "ppo.gae_lambda 0.7"]
