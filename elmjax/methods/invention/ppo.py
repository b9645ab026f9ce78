"""The PPO of Stage 3: sampling, racing and learning in turn."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from elmjax.config import label_of
from elmjax.lm.device_memory import reserving, size_of
from elmjax.lm.model import Model
from elmjax.methods.invention.evaluator import WalkerEvaluator
from elmjax.methods.invention.policy import TerrainPolicy
from elmjax.methods.invention.settings import Stage3Training
from elmjax.report.progress import show_training
from elmjax.runtime.checkpointer import Checkpointer
from elmjax.store import folder as files
from elmjax.store.events import Events
from elmjax.tasks.sodarace.terrains import read_terrain
from elmjax.train.episodes import Episode
from elmjax.train.learner import Diverged, Learner, Network, learning_rate_at
from elmjax.train.ppo import PpoTrainer
from elmjax.train.ten import Ten

log = logging.getLogger("elmjax")

LOWER = "lower train.learning_rate"


@dataclass(frozen=True)
class PpoLoop:
    """It changes `policy`."""

    policy: TerrainPolicy
    evaluator: WalkerEvaluator
    settings: Stage3Training
    progress: bool

    def optimise(self, reference: Model, folder: Path) -> dict[str, Any]:
        """Take the iterations that are left. If one diverges, go back to the last sound weights.

        Weights are sound, and may be saved, once their own samples have been found so.
        """
        learner, ppo = self._learners(reference)
        states = 2 * size_of(ppo.state)  # The last sound one is kept beside the present one.
        with Checkpointer(folder) as checkpointer, reserving(states):
            ppo.state, problem = checkpointer.restored(ppo.state), None
            try:
                self._iterate(learner, ppo, checkpointer, folder)
            except Diverged as error:
                problem = f"PPO diverged: {error}"
                log.warning("%s. The model is that of iteration %d.", problem, checkpointer.step)
                checkpointer.save()
                ppo.state = checkpointer.state
        self.policy.adopt(learner)
        return {"iterations": checkpointer.step, "diverged": problem}

    def _iterate(
        self, learner: Learner, ppo: PpoTrainer, checkpointer: Checkpointer, folder: Path
    ) -> None:
        settings, done, total = self.settings, checkpointer.step, self.settings.iterations
        history = files.read_result(folder, files.HISTORY, [])[:done]
        show = show_training(total, self.progress)
        with closing(Events(folder / files.EVENTS, done)) as events:
            for step in range(done, total + 1):
                self.policy.adopt(learner)
                episodes, rewards, figures = self._rollout(step)
                batch, assessed = ppo.make_batch(episodes, rewards)
                if not (kl := assessed["kl"] / assessed["tokens"]) <= settings.ppo.max_kl:
                    remedy = LOWER if step else "raise it: the warm start alone went that far"
                    raise Diverged(f"the KL is {kl:.3g} nats a token, past ppo.max_kl; {remedy}")
                due = step % settings.train.checkpoint_every == 0 or step == total
                checkpointer.reach(step, ppo.state, save=due)
                if step < total:
                    rate, seed = learning_rate_at(step, total, learner.settings), self._seed(step)
                    try:
                        figures |= assessed | ppo.update(batch, rate, seed)
                    except Diverged as error:
                        raise Diverged(f"{error}; {LOWER}") from None
                    history.append({"step": step + 1, **figures})
                    files.write_json(folder / files.HISTORY, history)
                    events.add(figures, step + 1)
                    show(step + 1, {n: figures[n] for n in ("reward", "kl", "clip_share")})

    def _learners(self, reference: Model) -> tuple[Learner, PpoTrainer]:
        """The value model and its TEN start as copies of the policy's, and then learn apart."""
        settings, model, ten = self.settings, self.policy.model.transformer, self.policy.ten
        policy = Learner(model, settings.train, settings.seed, prefix=ten)
        unconditional = Network(reference.transformer, Ten(ten.start[...], len(settings.terrains)))
        return policy, PpoTrainer(
            policy,
            reference=unconditional,
            kl_cost=settings.ppo.kl_cost,
            clip_range=settings.ppo.clip,
            discount=settings.ppo.discount,
            gae_lambda=settings.ppo.gae_lambda,
            reward_scale=settings.ppo.reward_scale,
            value_learning_rate=settings.ppo.value_learning_rate,
        )

    def _rollout(self, step: int) -> tuple[list[Episode], list[float], dict[str, float]]:
        settings, names = self.settings, self.settings.terrains
        rows = [index % len(names) for index in range(settings.episodes)]
        samples = self.policy.sample(self.policy.ten(), rows, f"explore {settings.seed} {step}")
        episodes: list[Episode] = []
        scores: list[float] = []
        figures, failed = {}, 0
        for row, name in enumerate(names):
            own = samples[row :: len(names)]
            (outcomes,) = self.evaluator.race(own, [read_terrain(name)])
            rewards = [
                settings.failure_reward if o.fitness is None else o.fitness for o in outcomes
            ]
            episodes += [Episode(sample.tokens) for sample in own]
            scores += rewards
            figures[f"reward/{label_of(name)}"] = fmean(rewards)
            failed += sum(outcome.fitness is None for outcome in outcomes)
        if not step and min(scores) < settings.failure_reward:
            advice = "A walker's reward is %.4g, so a failure pays better; lower failure_reward."
            log.warning(advice, min(scores))
        overall = {"reward": fmean(scores), "failed_share": failed / len(rows)}
        return episodes, scores, overall | figures

    def _seed(self, step: int) -> int:
        return Random(f"learn {self.settings.seed} {step}").getrandbits(63)
