"""A user's own task: a folder in OpenEvolve's convention, or a function."""

import asyncio
import functools
import shutil
import socket
import threading

import numpy as np
import pytest
from helpers import GUESS, NEAR_40, TINY, task_folder

import elmjax
from elmjax.core import EditError
from elmjax.mutate.markers import keep_frozen_code
from elmjax.mutate.replies import parse_reply
from elmjax.sandbox import landlock
from elmjax.tasks.own.folder import EXAMPLES

needs_landlock = pytest.mark.skipif(not landlock.version(), reason="needs Landlock")


def score(tmp_path, evaluator, programs=(GUESS,), files=None, **settings):
    folder = task_folder(tmp_path / f"t{len(list(tmp_path.iterdir()))}", evaluator, **files or {})
    outcomes = elmjax.evaluate(programs, task=folder, **settings)
    return outcomes if programs[1:] else outcomes[0]


@pytest.mark.parametrize(
    ("returned", "fitness", "detail"),
    [
        ("{'combined_score': -2, 'a': 100}", -2, ""),
        ("{'a': 1, 'b': np.float32(2), 'ok': True, 'why': 'so'}", 1.5, "ok: True\nwhy: so"),
        ("Result({'a': np.array(3)}, {'log': b'one\\x1b'})", 3, "log: one\\x1b"),
        ("{'combined_score': 1, 'time': float('inf')}", 1, "time: inf"),
        ("0.25", 0.25, ""),
        ("np.ma.masked", None, "not finite"),
        ("{'combined_score': float('nan'), 'a': 1}", None, "not finite"),
        ("{'a': float('inf'), 'b': 1}", None, "not finite"),
        ("{'error': 'no luck'}", None, "no number\nerror: no luck"),
        ("None", None, "gave None as the score"),
    ],
)
def test_fitness_is_the_combined_score_or_the_mean(tmp_path, returned, fitness, detail):
    imports = (
        "import numpy as np\nfrom openevolve.evaluation_result import EvaluationResult as Result"
    )
    outcome = score(tmp_path, f"{imports}\ndef evaluate(path):\n    return {returned}")
    assert outcome.fitness == fitness and detail in outcome.detail
    assert outcome.status == ("invalid" if fitness is None else "ok")


IN_TURN = """
    import math, random, sys
    def evaluate(path):
        sys.path.insert(0, ".")
        import program
        math.turn = getattr(math, "turn", 0) + 1
        return {"combined_score": 1 / program.x, "luck": random.random(), "turn": math.turn}
"""


def test_programs_that_differ_in_numbers_may_share_a_process_and_score_as_they_do_alone(tmp_path):
    programs = [f"x = {x}\n" for x in (1, -2.5, 0, 4e-3, 5, "1 + 1")]
    programs += [f"import os\nx = {x} or os._exit(1)\n" for x in (8, 0)]
    alone, shared = (score(tmp_path, IN_TURN, programs, own={"per_process": n}) for n in (1, 4))
    turns = [[o.descriptors.pop("turn", None) for o in outcomes] for outcomes in (alone, shared)]
    assert turns == [[1, 1, None, 1, 1, 1, 1, None], [1, 2, None, 4, 1, 1, 1, None]]
    assert shared == alone and "ZeroDivisionError" in shared[2].detail
    apart = score(tmp_path, IN_TURN, programs[:2], own={"per_process": 4}, sandbox={"reuse": False})
    assert [outcome.descriptors["turn"] for outcome in apart] == [1, 1]


def test_programs_that_share_a_process_do_not_share_cached_bytecode(tmp_path):
    evaluator = """
        import subprocess, sys
        def evaluate(path):
            line = [sys.executable, "-S", "-c", "import program; print(program.x)"]
            return float(subprocess.check_output(line))
    """
    outcomes = score(tmp_path, evaluator, [f"x = {x}\n" for x in range(4)], own={"per_process": 4})
    assert [outcome.fitness for outcome in outcomes] == [0, 1, 2, 3]


CASCADE = """
    import runpy
    def evaluate(path): return {"combined_score": 99}
    def evaluate_stage1(path): return {"combined_score": runpy.run_path(path)["a"], "one": 1}
    def evaluate_stage2(path): return {"combined_score": runpy.run_path(path)["b"], "two": 2}
    def evaluate_stage3(path): return {"combined_score": 7, "three": 3}
"""


def test_stages_cascade_at_the_thresholds_of_the_folder_or_the_user(tmp_path):
    programs = ["a, b = 0.49, 1", "a, b = 0.5, 0.7", "a, b = 0.5, 0.75"]
    outcomes = score(tmp_path, CASCADE, programs)
    assert [o.fitness for o in outcomes] == [0.49, 0.7, 7]
    assert [len(o.descriptors) for o in outcomes] == [2, 3, 4] and "stage 2" in outcomes[0].detail
    files = {"config.yaml": "llm: {any: 1}\nevaluator: {cascade_thresholds: [0.1, 2, 3]}"}
    assert score(tmp_path, CASCADE, programs[:1], files).fitness == 1
    assert score(tmp_path, CASCADE, programs[:1], files, own={"cascade": False}).fitness == 99


def test_an_evaluator_may_use_scipy_threads_subprocesses_and_its_folder(tmp_path):
    evaluator = """
        import os, subprocess, sys, tempfile
        from concurrent.futures import ThreadPoolExecutor
        from scipy.optimize import brentq
        import helper

        def evaluate(path):
            ran = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=30)
            with ThreadPoolExecutor() as pool, tempfile.NamedTemporaryFile() as _:
                root = pool.submit(brentq, lambda x: x * x - 4, 0, 9).result()
            beside = open(os.path.join(os.path.dirname(__file__), "data.txt")).read()
            return float(ran.stdout) + root + int(beside) + int(open("data.txt").read()) + helper.N
    """
    files = {"helper.py": "N = 1000", "data.txt": "50"}
    outcome = score(tmp_path, evaluator, ["import numpy\nprint(numpy.sum([4, 6]))"], files)
    assert outcome.fitness == pytest.approx(1112), outcome
    assert len(list((tmp_path / "t0").iterdir())) == 4


def test_an_evaluator_may_copy_files_overwrite_its_results_and_use_pipes(tmp_path):
    evaluator = """
        import asyncio, multiprocessing, os, shutil, socket

        def evaluate(path):
            shutil.copy(path, "a.py"), shutil.copy2(path, "b.py")
            os.chmod(__file__, 0o777), os.utime(__file__, (0, 0))
            open("results.json", "w").write("new")
            near, far = multiprocessing.Pipe()
            near.send(asyncio.run(asyncio.to_thread(abs, -3)))
            try:
                socket.socketpair(type=socket.SOCK_DGRAM)
            except OSError:
                return far.recv()
    """
    assert score(tmp_path, evaluator, files={"results.json": "old"}).fitness == 3
    assert (tmp_path / "t0/results.json").read_text() == "old"
    kept = (tmp_path / "t0/evaluator.py").stat()
    assert kept.st_mtime > 0 and not kept.st_mode & 0o111


@needs_landlock
def test_an_error_that_the_evaluator_swallows_is_shown_with_advice(cli, tmp_path):
    evaluator = """
        import os
        def evaluate(path):
            try:
                open(os.path.join(os.path.dirname(__file__), "log.txt"), "w")
            except Exception as error:
                return {"a": 0, "b": 2, "size": 50, "error": str(error)}
    """
    config = {"config.yaml": "database: {feature_dimensions: [size]}"}
    task = task_folder(tmp_path / "t", evaluator, **config)
    _, printed, said = cli("evaluate", task / "initial_program.py", "--task", task)
    assert "fitness 1," in printed and "Permission denied" in printed
    assert "sandbox.read, write" in said and "mean of: a, b." in said


def test_errors_name_their_place_and_nothing_leaks_to_the_next_program(tmp_path):
    sabotage = "import sys\nsys.modules['evaluator'].abs = lambda x: 0\n" + GUESS
    programs = ["\nraise KeyError(3)", "OFFSET = 1", sabotage, GUESS, "while True: pass"]
    raised, lacking, _, after, endless = score(tmp_path, NEAR_40, programs, sandbox={"seconds": 1})
    assert raised.detail == "line 2: KeyError: 3" and lacking.detail.startswith(
        "evaluator.py, line 6"
    )
    assert after.fitness == -39 and endless.status == "timeout"


def test_running_out_of_processor_time_is_a_timeout(tmp_path):
    program = "import resource\nresource.setrlimit(resource.RLIMIT_CPU, (1, 2))\nwhile True: pass"
    assert score(tmp_path, NEAR_40, [program]).status == "timeout"


@needs_landlock
def test_wider_access_is_a_matter_of_settings(tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    (outside / "n").write_text("1")
    monkeypatch.setenv("MY_NUMBER", "1")
    evaluator = "import runpy\ndef evaluate(path): return runpy.run_path(path)['x']"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        programs = [
            f"x = int(open('{outside}/n').read())",
            f"x = open('{outside}/made', 'w').write('1')",
            "import os\nx = int(os.environ['MY_NUMBER'])",
            f"import socket\nx = socket.create_connection({listener.getsockname()}).send(b'1')",
            f"import os\nos.symlink('{outside}/n', 'near')\nx = int(open('near').read())",
            "x = open('evaluator.py', 'a').write('1')",
        ]
        for access, allowed in [
            ({}, []),
            ({"read": [outside], "environment": ["MY_NUMBER"]}, [0, 2, 4]),
            ({"write": [outside], "network": True}, [0, 1, 3, 4]),
        ]:
            outcomes = score(tmp_path, evaluator, programs, sandbox=access)
            assert [i for i, outcome in enumerate(outcomes) if outcome.fitness] == allowed


def test_multiprocessing_works(tmp_path):
    evaluator = """
        import multiprocessing
        def evaluate(path):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return sum(pool.map(abs, [-1, -2]))
    """
    assert score(tmp_path, evaluator).fitness == 3


@pytest.mark.parametrize("operator", [{"mutator": "ast"}, {"mutator": "lm", "model": TINY}])
def test_operators_spend_no_edit_on_frozen_code(tmp_path, operator):
    start = "A = [1, 2, 3, 4]\n" + GUESS + "B = [5, 6, 7, 8]\n"
    task = task_folder(tmp_path / "t", start=start)
    run = elmjax.evolve(task=task, evaluations=32, batch=16, out=tmp_path / "r", **operator)
    assert not any("EVOLVE" in child.outcome.detail for child in run)
    assert {(c.program[:28], c.program[-17:]) for c in run if c.program} == {
        (start[:28], start[-17:])
    }


def test_a_metric_spans_the_map_and_a_changed_evaluator_does_not_resume(tmp_path):
    task, map = task_folder(tmp_path / "t"), {"bounds": {"value": (0, 10)}, "bins": 5}
    run = elmjax.evolve(
        task=task, mutator="ast", map=map, evaluations=64, batch=8, out=tmp_path / "r"
    )
    assert run.settings["population"] == "map-elites" and run.summary["niches"] > 2
    moved = shutil.move(task, tmp_path / "moved")
    assert elmjax.write_report(run.folder).exists()
    assert len(elmjax.resume(run.folder, 72, task=moved)) == 73
    (moved / "evaluator.py").write_text(NEAR_40.replace("40", "41"))
    with pytest.raises(elmjax.UsageError, match="its data is not the one"):
        elmjax.resume(run.folder, 80)


@pytest.mark.parametrize(
    ("files", "flags", "cause"),
    [
        ({"evaluator": "def evaluate(:"}, [], "not valid Python"),
        ({"evaluator": "import missing_package"}, [], "evaluator.py, line 1: ModuleNotFound"),
        ({"evaluator": "x = 1"}, [], "no function evaluate"),
        ({"start": GUESS.replace("END", "START")}, [], "line 5 of the starting program"),
        ({"start": "# EVOLVE-BLOCK-START\nx = 1\n"}, [], "has no partner"),
        ({}, ["--map.bounds", "valeu", 0, 1], "needs valeu, and it has only length, value"),
        ({"config.yaml": "evaluator: timeout 5"}, [], "evaluator must be a group"),
        ({}, ["--sandbox.read", "nowhere"], "does not exist"),
        ({}, ["--own.function", "gues"], "does not define"),
    ],
)
def test_a_faulty_task_is_refused_and_leaves_nothing(cli, tmp_path, files, flags, cause):
    task, out = task_folder(tmp_path / "t", **files), tmp_path / "r"
    code, _, said = cli("evolve", "--task", task, "--mutator", "ast", "--out", out, *flags)
    assert code == 2 and cause in said and not out.exists()


@functools.cache
def distance(value, target):
    return distance(target, value) if value < target else value - target


def test_a_closure_runs_inside_an_event_loop_and_resumes_when_given_again(tmp_path):
    target = np.array([12.0])
    problem = elmjax.Problem(GUESS, lambda program: -distance(program.guess(), target[0]))
    settings = {"task": problem, "mutator": "ast", "batch": 8, "population": "ga"}

    async def cell():
        return elmjax.evolve(evaluations=96, out=tmp_path / "whole", **settings)

    whole = asyncio.run(cell())
    assert whole.best.outcome.fitness > -2
    part = elmjax.evolve(evaluations=20, out=tmp_path / "part", **settings)
    with pytest.raises(elmjax.UsageError, match="task=problem"):
        elmjax.resume(part.folder, 96)
    assert list(elmjax.resume(part.folder, 96, task=problem)) == list(whole)


def test_a_function_that_cannot_be_copied_is_named():
    lock = threading.Lock()
    with pytest.raises(elmjax.UsageError, match=r"cannot copy.*lock"):
        elmjax.evaluate([GUESS], task=elmjax.Problem(GUESS, lambda _: lock.locked()))


FRAMED = f"import math\n\n{GUESS}\ndef main():\n    return guess()\n"
NEW = "def guess():\n    return 2\n"


@pytest.mark.parametrize(
    "code",
    [
        FRAMED.replace("return 1", "return 2"),
        NEW,
        f"{NEW}\nprint(guess())\n",
        f"# EVOLVE-BLOCK-START\n{NEW}# EVOLVE-BLOCK-END\n",
        f"import math\n\nOFFSET = 0\n{NEW}\ndef main():\n    return guess()\n",
        f"import math\n\nOFFSET = 0\n\n\n{NEW}\n\ndef main():\n\n    return guess()\n",
    ],
)
def test_a_reply_may_hold_the_program_the_block_or_the_function(code):
    child = parse_reply(FRAMED, f"```python\n{code}```")
    keep_frozen_code(FRAMED, child)
    assert NEW in child and child.count("def ") == 2


HELPER, OTHER = "def helper():\n    return 1\n", "@cache\ndef other():\n    return 3\n"
USES = "def guess():\n    return helper() * N\n"
SEVERAL = f"import os, math\nN = 1\n{HELPER}{USES.replace('*', '+')}{OTHER}print(os, math)\n"


@pytest.mark.parametrize("frame", ["{}", "A = 1\n# EVOLVE-BLOCK-START\n{}# EVOLVE-BLOCK-END\n"])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"```\n{USES}```", SEVERAL.replace("+", "*")),
        (f"```\n{SEVERAL}```\nbecomes\n```\n{USES}```", SEVERAL.replace("+", "*")),
        (f"```\n{SEVERAL.replace('+', '*')}```", SEVERAL.replace("+", "*")),
        (f"```\n{HELPER}```", SEVERAL),
        (
            f"```\nimport math\n# Why.\nN = 2\n{USES}```",
            SEVERAL.replace("+", "*").replace("N = 1", "import math\n# Why.\nN = 2"),
        ),
        (f"```\n{NEW}```", f"import os, math\n{NEW}{OTHER}print(os, math)\n"),
        (
            "<<<<<<< SEARCH\nN = 1\n=======\nN = 2\n>>>>>>> REPLACE",
            SEVERAL.replace("N = 1", "N = 2"),
        ),
    ],
)
def test_definitions_replace_those_of_the_same_name_and_keep_the_rest(frame, reply, expected):
    assert parse_reply(frame.format(SEVERAL), reply) == frame.format(expected)


def test_a_marked_block_needs_no_function():
    block = "    # EVOLVE-BLOCK-START\n    x = {}\n    # EVOLVE-BLOCK-END\n"
    program = f"def f():\n{block}    return x\n"
    assert parse_reply(program.format(1), f"```python\n{block.format(2)}```") == program.format(2)


def test_dropping_the_markers_does_not_unfreeze_the_rest():
    with pytest.raises(EditError, match="outside"):
        child = parse_reply(FRAMED, f"```python\nOFFSET = 0\n{NEW}\ndef main():\n    return 9\n```")
        keep_frozen_code(FRAMED, child)


def test_circle_packing_checks_overlaps_to_its_tolerance():
    def grid(radius):  # 25 touching circles, and one in a gap between them.
        return (
            "def pack():\n    at = [(x / 5 + .1, y / 5 + .1) for x in range(5) for y in range(5)]\n"
            f"    return [*at, (.2, .2)], [.1] * 25 + [{radius}]\n"
        )

    gap, seed = 0.1 * (2**0.5 - 1), (EXAMPLES["circle-packing"] / "initial_program.py").read_text()
    programs = [grid(gap), grid(gap + 1e-8), grid("float('nan')"), grid(-1), seed]
    exact, *illegal, start = elmjax.evaluate(programs, task="circle-packing")
    assert exact.fitness == pytest.approx(2.5 + gap) and 2 < start.fitness < exact.fitness
    assert [o.fitness for o in illegal] == [None] * 3 and "overlap" in illegal[0].detail
