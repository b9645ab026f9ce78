"""The first cases of `experiments.fuzz`: a parser accepts each, or refuses with its own error."""

from collections import Counter

import pytest

from elmjax.core import EditError
from experiments import fuzz


@pytest.mark.parametrize("name", fuzz.PARSERS)
def test_a_parser_raises_only_its_own_errors(name):
    results = Counter(fuzz.attempt(name, number) for number in range(500))
    assert min(results["accepted"], results["refused"]) > 25


def test_an_error_of_the_right_class_from_elsewhere_is_a_failure(monkeypatch):
    def stray(text):
        raise EditError("not from the package")

    monkeypatch.setitem(fuzz.PARSERS, "stray", fuzz.Parser([stray], ["x"], 9, EditError))
    with pytest.raises(EditError):
        fuzz.attempt("stray", 0)
