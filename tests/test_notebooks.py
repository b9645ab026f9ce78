"""Each notebook runs in a real kernel; and an interrupted cell leaves no process behind."""

from pathlib import Path

import nbformat
import psutil
import pytest
from helpers import saved, wait_for
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / path.name)
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert sum("image/png" in data or "<img" in data.get("text/html", "") for data in shown) >= 2


ENDLESS = 'task=elmjax.Problem("x = 0\\n", slow), mutator=lambda p, rng: f"x = {rng.random()}"'
CELLS = {
    "run": f"elmjax.evolve({ENDLESS}, workers=2, out='run')",
    "sweep/trials/0000/seed-0": "elmjax.sweep(settings={'mutator': 'ast', 'evaluations': 10**6}, "
    "vary={'batch': [8, 16]}, jobs=2, out='sweep')",
}


@pytest.mark.parametrize("folder", CELLS)
def test_an_interrupted_cell_leaves_no_process(tmp_path, folder):
    setup = "import elmjax, subprocess\nslow = lambda p: p.x and subprocess.call(['sleep', '50'])\n"
    manager, client = start_new_kernel(cwd=str(tmp_path))
    try:
        kernel = psutil.Process(manager.provisioner.process.pid)
        client.execute(setup + CELLS[folder])
        wait_for(lambda: saved(tmp_path / folder) and len(kernel.children(recursive=True)) >= 5)
        started = kernel.children(recursive=True)
        manager.interrupt_kernel()
        # A kernel that was slow to start may still owe replies to the client's greetings.
        while (reply := client.get_shell_msg(timeout=60))["msg_type"] == "kernel_info_reply":
            pass
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert not kernel.children(recursive=True)
        assert not [process for process in started if process.is_running()]
        assert client.execute_interactive("elmjax.evaluate(['1'])")["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
