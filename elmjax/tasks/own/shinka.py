"""Inside the sandbox: stands in for `shinka.core`, which ShinkaEvolve's evaluators import."""

import importlib.util
import json
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

METRICS, VERDICT = "metrics.json", "correct.json"
DEFAULT_METRICS_ON_ERROR = {
    **dict.fromkeys(["combined_score", "execution_time_mean", "execution_time_std"], 0.0),
    **dict.fromkeys(["num_successful_runs", "num_valid_runs", "num_invalid_runs"], 0),
    "all_validation_errors": [],
}


def load_program(program_path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("program", program_path)
    assert spec and spec.loader, f"{program_path} is no Python file"
    spec.loader.exec_module(program := importlib.util.module_from_spec(spec))
    return program


def save_json_results(
    results_dir: str, metrics: dict[str, Any], correct: bool, error: str | None = None
) -> None:
    Path(results_dir).mkdir(parents=True, exist_ok=True)
    for name, content in {METRICS: metrics, VERDICT: {"correct": correct, "error": error}}.items():
        Path(results_dir, name).write_text(json.dumps(content, default=_plain))


def run_shinka_eval(
    program_path: str,
    results_dir: str,
    experiment_fn_name: str,
    num_runs: int,
    get_experiment_kwargs: Callable[[int], dict[str, Any]] | None = None,
    aggregate_metrics_fn: Callable[[list[Any]], dict[str, Any]] | None = None,
    validate_fn: Callable[[Any], tuple[bool, str | None]] | None = None,
    plotting_fn: object = None,
    default_metrics_on_error: dict[str, Any] | None = None,
    *for_early_stops: object,
    run_workers: int = 1,
    **others: object,
) -> tuple[dict[str, Any], bool, str | None]:
    """It makes all of the runs, one after another, and draws no plots."""
    results, seconds, complaints, program = [], [], [], None
    try:
        for index in range(num_runs):
            if program is None or run_workers > 1:  # Each worker would have its own copy.
                program = load_program(program_path)
            keywords = (
                get_experiment_kwargs(index) if get_experiment_kwargs else {"seed": index + 1}
            )
            started = time.perf_counter()
            results.append(getattr(program, experiment_fn_name)(**keywords))
            seconds.append(time.perf_counter() - started)
            if validate_fn and not (verdict := validate_fn(results[-1]))[0]:
                complaints.append(verdict[1])
        metrics = aggregate_metrics_fn(results) if aggregate_metrics_fn else {}
        metrics.pop("extra_data", None)
        metrics["execution_time_mean"] = statistics.fmean(seconds or [0])
        metrics["execution_time_std"] = statistics.pstdev(seconds or [0])
        reasons = list(dict.fromkeys(filter(None, complaints)))
        if validate_fn:
            metrics["num_valid_runs"] = num_runs - len(complaints)
            metrics |= {"num_invalid_runs": len(complaints), "all_validation_errors": reasons}
        error = f"Validation failed: {reasons[0]}" if reasons else None
        if not (is_finite := math.isfinite(score := metrics.get("combined_score", 0))):
            error = error or f"combined_score is {score}"
        correct = is_finite and not complaints
    except MemoryError:
        raise
    except Exception as failure:
        metrics = DEFAULT_METRICS_ON_ERROR | (default_metrics_on_error or {})
        correct, error = False, f"{type(failure).__name__}: {failure}"
    save_json_results(results_dir, metrics, correct, error)
    return metrics, correct, error


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
