import json
import shutil

import pytest
from helpers import TINY

import elmjax
from elmjax.cli.main import run


@pytest.fixture(scope="session")
def tiny():
    return elmjax.load_model(TINY)


@pytest.fixture(scope="session")
def chat_folder(tmp_path_factory):
    """The tiny model, with a chat template."""
    folder = shutil.copytree(TINY, tmp_path_factory.mktemp("chat") / "model")
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A short run, for tests that only read it or copy it."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    return elmjax.evolve(mutator="ast", evaluations=200, batch=32, seed=3, out=folder)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process; gives its exit code, stdout and stderr."""

    def call(*arguments):
        try:
            code = run(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def no_report(monkeypatch):
    """Drawing a report takes longer than a short run."""
    monkeypatch.setattr("elmjax.runs.assembly.write_report", lambda folder: None)
