"""Compilers and interpreters in the sandbox. Each test aims only at what it has made itself."""

import fcntl
import os
import sys
import textwrap
import threading
import time
import uuid
from contextlib import closing
from dataclasses import replace

import pytest
from helpers import processes_mentioning

from elmjax.core import UsageError
from elmjax.sandbox import landlock, seccomp, toolchains
from elmjax.sandbox.limits import Limits
from elmjax.sandbox.pool import Returned, Sandbox

pytestmark = pytest.mark.skipif(
    not (landlock.version() and seccomp.compile_filters(0)), reason="needs Landlock and libseccomp"
)
HARNESS = "elmjax.tasks.sodarace.harness"
LIMITS = Limits(seconds=120, steps=0, memory_mb=2048, output_mb=256, processes=64, tools=True)
CPP = '#include <cstdio>\nint main() { std::puts("42"); }'
RUST = 'fn main() { std::thread::spawn(|| println!("42")).join().unwrap(); }'
GO = "package main\nfunc main() { println(42) }"
JAVA = "class A { public static void main(String[] a) { System.out.println(42); } }"
CMAKE = "cmake_minimum_required(VERSION 3.10)\nproject(a CXX)\nadd_executable(a a.cpp)"
QUICK = {
    "g++": ({"a.cpp": CPP}, "g++ -O2 a.cpp -o a && ./a"),
    "make": ({"a.c": "int main() { return 42; }"}, "make -s a; ./a; echo $?"),
    "gfortran": ({"a.f90": "print *, 42\nend"}, "gfortran a.f90 -o a && ./a"),
    "node": ({}, "node -p 42"),
    "perl": ({}, "perl -MList::Util=sum -e 'print sum(40, 2)'"),
    "bash": ({"a": "#!/bin/bash\ntimeout 0.01 sleep 9; cat <(echo 42)"}, "chmod +x a && ./a"),
}
SLOW = {
    "clang++": ({"a.cpp": CPP}, "clang++ a.cpp -o a && ./a"),
    "cmake": ({"a.cpp": CPP, "CMakeLists.txt": CMAKE}, "(cmake . && make) >/dev/null && ./a"),
    "cargo": ({"a.rs": RUST}, "cargo new -q a && cp a.rs a/src/main.rs && cd a && cargo run -q"),
    "go": ({"a.go": GO, "go.mod": "module a"}, "go build -gcflags='all=-N -l' && ./a"),
    "Rscript": ({}, "Rscript -e 'cat(stats::median(41:43))'"),
    "julia": ({}, "julia -e 'print(42)'"),
    "javac": ({"A.java": JAVA}, "javac A.java && java A"),
}


@pytest.fixture(scope="module")
def sandbox():
    with closing(Sandbox(HARNESS, replace(LIMITS, memory_mb=128), 1)) as box:
        yield box


def program(body):
    return textwrap.dedent(body) + "\ndef make_walker(): return {'x': x}"


def run(box, body):
    """The value of `x` after the body, or the failure."""
    (result,) = box.run([program(body)])
    return result.value["x"] if isinstance(result, Returned) else result


def shell(command, files=None, **limits):
    body = f"""
        import subprocess
        for name, text in {files or {}!r}.items():
            with open(name, 'w') as file: file.write(text)
        x = subprocess.getoutput({command!r}).strip()
    """
    with closing(Sandbox(HARNESS, replace(LIMITS, **limits), 1)) as box:
        return run(box, body)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_a_language_works(name):
    if name != "g++" and not toolchains.find(name):
        pytest.skip(f"needs {name}")
    files, command = (QUICK | SLOW)[name]
    assert shell(command, files, programs=() if name in ("g++", "bash") else (name,)) == "42"


@pytest.mark.slow
def test_address_sanitizer_works_where_proc_is_readable():
    command = "g++ -fsanitize=address a.cpp -o a && ./a"
    assert shell(command, {"a.cpp": CPP}, read=("/proc",)) == "42"


def test_only_tools_open_the_systems_data():
    command = "whoami && head -c1 /usr/include/stdio.h /proc/cpuinfo /dev/zero >/dev/null"
    assert shell(command) == os.popen("whoami").read().strip()
    assert "denied" in shell("cat /usr/include/stdio.h", tools=False)
    assert "denied" in shell(f"cat /proc/{os.getpid()}/cmdline")


def test_a_program_reads_its_installation_and_no_more(tmp_path, monkeypatch):
    files = ("kit/share/data", "kit/token", ".local/share/data", ".cargo/credentials")
    for name in files:
        script(tmp_path / name, "")
    reader = f"cd {tmp_path}; for f in {' '.join(files)}"
    reader += "; do cat $f >/dev/null 2>&1 && echo $f; done"
    real = script(tmp_path / "kit/bin/reader", reader)
    script(tmp_path / ".local/bin/lone", "echo lone")
    (tmp_path / ".local/bin/linked").symlink_to(real)
    proxy = script(tmp_path / ".cargo/bin/rustup", f"echo {real}")
    proxy.with_name("reader").symlink_to(proxy)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/.local/bin:{tmp_path}/.cargo/bin")
    printed = shell("reader; linked; lone", programs=("reader", "linked", "lone"))
    assert printed.split() == ["kit/share/data", "kit/share/data", "lone"]


def test_a_missing_program_is_named():
    assert toolchains.find("no-such-compiler") is None
    with pytest.raises(UsageError, match="no-such-compiler"):
        Sandbox(HARNESS, replace(LIMITS, programs=("no-such-compiler",)))


def test_chmod_and_locks_do_not_reach_a_readable_file(tmp_path):
    (shared := tmp_path / "shared").write_text("")
    before = shared.stat().st_mode
    body = f"""
        import fcntl, os, sqlite3
        os.symlink({str(shared)!r}, 'link')
        file = open('link')
        os.chmod('link', 0o777), os.fchmod(file.fileno(), 0o777), os.chmod('link', 0)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        database = sqlite3.connect('data')
        database.executescript('pragma journal_mode = wal; create table t as select 42')
        (x,) = database.execute('select * from t').fetchone()
    """
    limits = replace(LIMITS, read=(str(shared),))
    with shared.open("w") as held, closing(Sandbox(HARNESS, limits, 1)) as box:
        fcntl.flock(held, fcntl.LOCK_EX)  # So a real lock would fail.
        fcntl.lockf(held, fcntl.LOCK_EX)
        assert run(box, body) == 42
    assert shared.stat().st_mode == before


@pytest.mark.parametrize(
    "hog",
    [
        "held = b'x' * (256 << 20)",
        "held = mmap.mmap(-1, 256 << 20)\nfor k in range(0, len(held), 4096): held[k] = 1",
        f"subprocess.Popen([{sys.executable!r}, '-c', 'h = b\"x\" * 2**28; input()'], stdin=-1)",
    ],
    ids=["private", "shared", "subprocess"],
)
def test_memory_counts_when_it_is_used_and_not_when_reserved(sandbox, hog):
    start = (
        "import mmap, subprocess, time\nreserved = mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE, 0)\n"
    )
    assert run(sandbox, start + "time.sleep(0.05); x = 1") == 1
    assert run(sandbox, f"{start}kept = {hog}\ntime.sleep(20)").status == "memory"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_needs_no_shared_folder(sandbox, method):
    body = f"""
        import multiprocessing, os
        from concurrent.futures import ProcessPoolExecutor
        context = multiprocessing.get_context({method!r})
        with ProcessPoolExecutor(1, context) as pool:
            x = sum(pool.map(abs, [-1, -2])) + context.Value('i', 39).value
    """
    assert run(sandbox, body) == 42
    assert "PermissionError" in run(sandbox, "import os; os.listdir('/dev/shm')").detail


@pytest.mark.parametrize(
    "forge",
    [
        "subprocess.run(['sh', '-c', f\"echo '{forged}' > /proc/$PPID/fd/3\"])",
        "subprocess.run(['sh', '-c', f\"echo '{forged}' >&3\"], close_fds=False)",
        "if not os.fork():\n    try: os.write(3, forged.encode() + b'\\n')\n"
        "    finally: os._exit(0)\nos.wait()",
        "if os.fork(): os.wait()\nelse: x = 999",
    ],
    ids=["proc", "inherited", "fork", "fork that returns"],
)
def test_only_the_evaluators_own_result_counts(sandbox, forge):
    start = """import os, subprocess, time\nx, forged = 1, '["ok", {"x": 999}]'\n"""
    assert run(sandbox, f"{start}{forge}\ntime.sleep(0.05)") == 1


def test_a_new_session_does_not_outlive_the_program(sandbox):
    mark = f"60.{uuid.uuid4().int}"
    body = (
        f"import subprocess; subprocess.Popen(['sleep', '{mark}'], start_new_session=True); x = 1"
    )
    assert run(sandbox, body) == 1 and not processes_mentioning(mark)


def test_closing_ends_what_other_threads_are_running(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    mark, errors = f"60.{uuid.uuid4().int}", []
    sleeper = program(f"import subprocess; subprocess.run(['sleep', '{mark}'])")
    box = Sandbox(HARNESS, LIMITS, 1)

    def use():
        with pytest.raises(RuntimeError, match="closed") as raised:
            box.run([sleeper] * 2)
        errors.append(raised)

    threads = [threading.Thread(target=use, daemon=True) for _ in range(3)]
    deadline = time.monotonic() + 30
    for number, thread in enumerate(threads, 1):  # The last one's worker is still starting.
        thread.start()
        while len(box._workers if number == 3 else processes_mentioning(mark)) < number:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    workers, started = [worker._process for worker in box._workers], time.monotonic()
    box.close()
    assert not processes_mentioning(mark) and not list(tmp_path.iterdir())
    for thread in threads:
        thread.join(10)
    assert len(errors) == 3 and time.monotonic() - started < 4
    assert not box._workers and all(worker.poll() is not None for worker in workers)
    with closing(box):
        assert run(box, "x = 1") == 1
