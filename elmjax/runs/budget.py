"""What a run has spent on its model, against what it may spend."""

from collections.abc import Mapping
from dataclasses import dataclass

from elmjax.core import TOKENS
from elmjax.lm.calls import money_for
from elmjax.runs.settings import Settings
from elmjax.store.replies import Replies


@dataclass(frozen=True)
class Budget:
    settings: Settings
    replies: Replies

    def limits(self, metrics: Mapping[str, float]) -> dict[str, tuple[float, float | None]]:
        """What is spent and what may be, in `tokens` and in `money`.

        A server's replies count from the moment they arrive. The metrics have a local model's.
        """
        paid, settings = self.replies.paid, self.settings
        tokens = max(sum(map(sum, paid.values())), sum(metrics.get(name, 0) for name in TOKENS))
        return {
            "tokens": (tokens, settings.token_budget),
            "money": (money_for(paid, settings.remote.prices), settings.money_budget),
        }

    def has_room(self, metrics: Mapping[str, float]) -> bool:
        return all(most is None or spent < most for spent, most in self.limits(metrics).values())
