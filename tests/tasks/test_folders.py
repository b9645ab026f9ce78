"""Task folders in other languages, in ShinkaEvolve's convention, and of several files."""

import logging
import re
import shutil
import subprocess
import sys

import pytest
from helpers import GUESS, NEAR_40, task_folder
from mock_server import MockServer, completion

import elmjax
from elmjax.sandbox import toolchains
from elmjax.tasks.own.starter import COMMANDS

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def said(monkeypatch):
    lines = []
    log = logging.getLogger("elmjax")
    monkeypatch.setattr(log, "warning", lambda form, *parts: lines.append(form % parts))
    return lines


def asked(task, out, reply, **settings):
    """A run of two children, one after the other; and the prompt of the second."""
    server = MockServer(lambda body: completion(reply(len(server.seen))))
    settings = {"batch": 1, "evaluations": 2, "islands": {"count": 1}, **settings}
    run = elmjax.evolve(task=task, server=server.url, model="m", out=out, **settings)
    server.close()
    return run, run[2].prompt


SHELL = "# EVOLVE-BLOCK-START\n\tN=3\n# EVOLVE-BLOCK-END\necho $N\n"
RUNS_IT = """
    import subprocess
    def evaluate(path):
        assert path.endswith(".sh")
        return float(subprocess.check_output(["bash", path]))
"""


def test_the_language_is_carried_through_prompts_edits_and_results(tmp_path):
    task = task_folder(tmp_path / "t", RUNS_IT, None, **{"initial.sh": SHELL})
    run, prompt = asked(task, tmp_path / "r", lambda n: f"```sh\nN={n + 4}\n```")
    assert run[0].program == SHELL and f"```bash\n{SHELL}```" in prompt
    assert "one shell code block" in prompt and "ython" not in prompt
    assert (run.folder / "best.sh").read_text() == SHELL.replace("\tN=3", "N=6")
    assert run.files() == {"program.sh": run.best.program}
    shutil.rmtree(task)
    assert '<span class="nb">echo</span>' in elmjax.write_report(run.folder).read_text()


def test_a_base_model_gets_comments_in_the_programs_language(tmp_path):
    start = "// EVOLVE-BLOCK-START\nint n = 1;\n// EVOLVE-BLOCK-END\n"
    task = task_folder(tmp_path / "t", "def evaluate(p): return 1", None, **{"initial.c": start})
    reply = "int n = {};\n\n// Version 9".format
    run, prompt = asked(task, tmp_path / "r", reply, remote={"api": "completions"})
    assert prompt.endswith("with a higher score\n") and "#" not in prompt
    assert run[2].program == start.replace("1", "2")


SHINKA = """
    import argparse
    from shinka.core import run_shinka_eval

    def summarise(results):
        return {
            "combined_score": sum(results),
            "public": {"first": results[0], "shape": "round"},
            "private": {"hidden": 123456.0, "word": "secret", "odd": float("nan")},
            "text_feedback": "try more",
            "extra_data": object(),
        }

    if __name__ == "__main__":
        parser = argparse.ArgumentParser()
        for flag in ("--program_path", "--results_dir", "--runs"):
            parser.add_argument(flag, required=True)
        given = parser.parse_args()
        valid = lambda result: (result < 100, "too large")
        run_shinka_eval(
            given.program_path, given.results_dir, "run", int(given.runs),
            aggregate_metrics_fn=summarise, validate_fn=valid,
        )
"""
SET_UP = """
    message = "Make it large."
    job = LocalJobConfig(time="00:02:05", extra_cmd_args={"runs": 3})
    evo = EvolutionConfig(task_sys_msg=message, llm_models=[raises()])
"""
RUN = (
    "from env import ONE\n# EVOLVE-BLOCK-START\ndef run(seed):\n    return {}\n# EVOLVE-BLOCK-END\n"
)


@pytest.fixture
def shinka(tmp_path):
    files = {"evaluate.py": SHINKA, "run_evo.py": SET_UP, "env.py": "ONE = 1"}
    return task_folder(tmp_path / "t", None, None, **files, **{"initial.py": RUN.format("seed")})


def test_a_shinka_folder_runs_and_its_private_metrics_reach_no_prompt(shinka, tmp_path):
    run, prompt = asked(shinka, tmp_path / "r", lambda n: f"```\n{RUN.format(f'ONE + {n}')}```")
    assert [c.outcome.fitness for c in run] == [1 + 2 + 3, 2 * 3, 3 * 3]
    assert run.settings["sandbox"]["seconds"] == 125 and prompt.startswith("Make it large.")
    assert run[0].outcome.descriptors.keys() == {"length", "first", "private.hidden"}
    assert all(word in prompt for word in ("first 1", "shape: round", "feedback: try more"))
    assert not any(word in prompt for word in ("hidden", "1.235e", "secret", "odd"))
    with pytest.raises(elmjax.UsageError, match="cannot be an axis"):
        elmjax.make_task(shinka, map={"bounds": {"private.hidden": (0, 1)}})


def test_a_program_that_shinka_calls_incorrect_has_no_fitness(shinka):
    bodies = ["100", "1 / 0", "float('-inf')", "__import__('sys').exit(3)", "("]
    outcomes = elmjax.evaluate([RUN.format(body) for body in bodies], task=shinka)
    assert [o.status for o in outcomes] == ["invalid"] * 4 + ["syntax_error"]
    causes = ["too large", "ZeroDivisionError", "is -inf", "no sound correct.json", "line 4"]
    assert all(cause in o.detail for cause, o in zip(causes, outcomes, strict=True))


def marked(line):
    return f"# EVOLVE-BLOCK-START\n{line}\n# EVOLVE-BLOCK-END\n"


MAIN = f"from parts.b import B\n{marked('A = 1.0')}print(A, B, open('unit.txt').read())\n"
PRINTED = """
    import pathlib, subprocess, sys
    def evaluate(path):
        main = pathlib.Path(path, "main.py") if pathlib.Path(path).is_dir() else pathlib.Path(path)
        a, b, _ = subprocess.check_output([sys.executable, "-S", main], cwd=main.parent).split()
        return -abs(float(a) - 3) - abs(float(b) - 5)
"""


@pytest.mark.parametrize("main", ["initial_program.py", "initial_program/main.py"])
def test_several_files_evolve_together_and_the_best_is_a_folder_that_runs(tmp_path, main, said):
    root, _, name = main.rpartition("/")
    files = {name: MAIN, "parts/b.py": marked("B = 1.0"), "unit.txt": "cm"}
    files = {f"{root or '.'}/{path}": text for path, text in files.items()}
    others = {"best_program.py": MAIN, "unused.py": marked("C = 1")}
    task = task_folder(tmp_path / "t", PRINTED, None, **files, **others)

    def reply(number):
        file, old, new = [(name, "A = 1.0", "A = 3.0"), ("b.py", "B = 1.0", "B = 5.0")][number - 1]
        return f"{file}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"

    run, prompt = asked(task, task / "runs" / "r", reply)
    assert [c.outcome.fitness for c in run] == [-6, -4, 0]
    assert f"parts/b.py\n```python\n{marked('B = 1.0')}```" in prompt
    assert run.files() == {name: MAIN.replace("1.0", "3.0"), "parts/b.py": marked("B = 5.0")}
    assert any("unused.py" in line for line in said) == (not root)
    best = run.folder / "best"
    assert subprocess.check_output([sys.executable, name], cwd=best) == b"3.0 5.0 cm\n"
    assert not (best / "runs/r").exists() and "1.0" in (task / root / "parts/b.py").read_text()
    assert [o.fitness for o in elmjax.evaluate([best, task / root], task=task)] == [0, -6]
    again = elmjax.evolve(task=task, start=best, mutator="ast", evaluations=0, out=tmp_path / "r")
    assert again[0].program == run.best.program


MAKES = """
    import subprocess
    def evaluate(path):
        subprocess.run(["make", "-s"], cwd=path, check=True)
        return float(subprocess.check_output([f"{path}/prog"]))
"""
PROJECT = {
    "include/k.h": "// EVOLVE-BLOCK-START\n#define K 10\n// EVOLVE-BLOCK-END\n",
    "src/main.c": '#include <stdio.h>\n#include "../include/k.h"\nint main() { printf("%d", K); }',
    "Makefile": "include build/rules.mk\n",
    "build/rules.mk": "prog: src/main.o\n\tgcc -o prog src/main.o\n",
    ".cargo/config.toml": "",
    ".env": "KEY=secret",
}


@pytest.mark.slow
def test_a_project_is_built_from_the_candidate_and_not_from_what_lies_there(tmp_path, said):
    files = {f"initial/{name}": text for name, text in PROJECT.items()}
    task = task_folder(tmp_path / "t", MAKES, None, **files)
    subprocess.run(["make", "-s"], cwd=task / "initial", check=True)
    (header := tmp_path / "k.h").write_text(PROJECT["include/k.h"].replace("10", "99"))
    run = elmjax.evolve(task=task, start=header, method="hybrid", evaluations=0, out=tmp_path / "r")
    best = run.folder / "best"
    kept = {path.relative_to(best).as_posix() for path in best.rglob("*") if path.is_file()}
    assert run.best.outcome.fitness == 99 and kept == PROJECT.keys() - {".env"}


def test_only_what_the_program_uses_evolves_with_it(tmp_path):
    files = dict.fromkeys(["baseline.py", "best_fit.py"], GUESS)
    evaluator, start = f"import baseline\n{NEAR_40}", f"import best_fit\n{GUESS}"
    with elmjax.make_task(task_folder(tmp_path / "t", evaluator, start, **files)) as task:
        assert re.findall("FILE (.*)", task.program) == ["initial_program.py", "best_fit.py"]


def test_only_python_declares_its_encoding(tmp_path):
    files = {"initial.R": (start := "# Huffman coding: greedy\n")}
    with elmjax.make_task(task_folder(tmp_path / "t", start=None, **files)) as task:
        assert task.program == start


def test_a_file_that_is_no_part_of_the_program_cannot_be_written(tmp_path):
    files = {"initial/main.py": marked("A = 1")}
    task = task_folder(tmp_path / "t", "def evaluate(path): return 1", None, **files)
    (outcome,) = elmjax.evaluate(["# EVOLVE-FILE ../evaluator.py\nx = 1\n"], task=task)
    assert (outcome.status, outcome.detail) == ("invalid", "its files must be: main.py")


def test_an_evaluator_may_import_its_function(tmp_path):
    evaluator = "from scoring import evaluate\nresults_dir = 'logs'"
    task = task_folder(tmp_path / "t", evaluator, **{"scoring.py": NEAR_40})
    assert elmjax.evaluate([GUESS], task=task)[0].fitness == -39


def test_an_evaluator_may_be_a_coroutine_and_sees_all_of_its_files(tmp_path):
    evaluator = """
        import glob  # It has no results_dir.
        async def evaluate(path, bonus): return len(glob.glob("case*")) + bonus
    """
    files = {f"case{n}": "" for n in range(300)}
    files["config.yaml"] = "evaluator: {evaluator_args: {bonus: 0.5}}"
    task = task_folder(tmp_path / "t", evaluator, **files)
    assert elmjax.evaluate([GUESS], task=task)[0].fitness == 300.5


@pytest.mark.parametrize("flag", ["--own.config", "--config"])
def test_another_config_can_be_named_and_its_ignored_keys_are_listed(cli, tmp_path, said, flag):
    config = "llm: {temperature: 1}\nmax_iterations: 9\nevaluator: {timeout: 7, max_retries: 2}"
    task = task_folder(tmp_path / "t", **{"config_phase_1.yaml": config})
    usual = "evolve", "--task", task, "--mutator", "ast", "--evaluations", 0, "--out"
    assert cli(*usual, tmp_path / "a")[0] == 0
    assert cli(*usual, tmp_path / "b", flag, task / "config_phase_1.yaml")[0] == 0
    assert elmjax.resume(tmp_path / "b", 1).settings["sandbox"]["seconds"] == 7
    assert said[0] == "To use config_phase_1.yaml, name it with --own.config."
    assert said[1].endswith(": llm.temperature, max_iterations, evaluator.max_retries.")
    assert len(said) == 2


@pytest.mark.parametrize(
    ("files", "flags", "causes"),
    [
        ({"start": None, "a.txt": ""}, [], ["holds a.txt, evaluator.py", "initial.EXT"]),
        ({"evaluator": None}, [], ["no evaluator", "holds initial_program.py", "evaluate.py"]),
        ({"start": None, "initial.c": "", "initial.rs": ""}, [], ["initial.c and initial.rs"]),
        ({"start": None, "initial.c": ""}, ["--mutator", "ast"], ["ast edits Python"]),
        ({}, ["--own.files", "../x.py"], ["must be a path inside"]),
        ({}, ["--own.config", "other.yaml"], ["cannot read", "other.yaml"]),
        (
            {"start": None, "initial.hs": "", "evaluator": f"COMPILER = 'ghc'\n{NEAR_40}"},
            [],
            ["needs ghc to run a program in Haskell"],
        ),
    ],
)
def test_a_folder_that_cannot_run_is_told_why(cli, tmp_path, monkeypatch, files, flags, causes):
    monkeypatch.setattr(toolchains, "find", lambda name: None)
    task, out = task_folder(tmp_path / "t", **files), tmp_path / "r"
    code, _, said = cli("evolve", "--task", task, "--mutator", "constants", "--out", out, *flags)
    assert code == 2 and all(cause in said for cause in causes) and not out.exists()


@pytest.mark.parametrize(
    "suffix",
    [s if s in (".py", ".c") else pytest.param(s, marks=pytest.mark.slow) for s in COMMANDS],
)
def test_init_writes_a_task_that_works(cli, tmp_path, suffix):
    if not toolchains.find(tool := COMMANDS[suffix][0].split()[0]):
        pytest.skip(f"needs {tool}")
    assert cli("init", tmp_path, "--language", suffix[1:])[0] == 0
    (outcome,) = elmjax.evaluate([tmp_path / f"initial_program{suffix}"], task=tmp_path)
    assert outcome.detail == "hint: f(0.7) is 0.2155, and should be 0.3476"  # 0.7 / e ** 0.7
    code, _, said = cli("init", tmp_path)
    assert code == 2 and "not an empty folder" in said


@pytest.mark.slow
def test_constants_are_tuned_in_c(cli, tmp_path):
    cli("init", tmp_path / "t", "--language", "c")
    run = elmjax.evolve(task=tmp_path / "t", method="hybrid", evaluations=32, out=tmp_path / "r")
    assert run.summary["statuses"] == {"ok": 32}
    assert run.summary["best_fitness"] > 0.8 * run.summary["seed_fitness"]


@pytest.mark.slow
def test_the_matrix_product_must_be_right_to_be_timed():
    with elmjax.make_task("matrix-multiply") as task:
        edits = [("", ""), ("+= a[", "= a["), ("int n) {\n", "int n) {{\n")]
        right, wrong, broken = task([task.program.replace(*edit) for edit in edits])
    assert right.fitness > 0 and "is off by" in wrong.detail and "error" in broken.detail
