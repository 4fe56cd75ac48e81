"""Replays one recorded run under each strategy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ctxfold.core.settings import Strategy
from ctxfold.pages import counted
from ctxfold.replay.needs import Needs
from ctxfold.replay.outcome import BASELINE, Replay
from ctxfold.replay.player import Player, Script
from ctxfold.replay.pricing import Pricing, Tariff
from ctxfold.replay.provider import Occasion
from ctxfold.replay.run import RecordedRun, RecordedStep
from ctxfold.replay.sizes import Sizes, lacks_output, prompt_size

NOTABLE_TRIM = 0.2


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    pricing: Pricing
    strategies: Sequence[Strategy]
    """The baseline is added in front."""
    summary_tokens: int
    as_it_ran: bool = True
    """If not, the baseline is no management: the logged text, never compacted."""

    @property
    def follows_recorded_cache(self) -> bool:
        """Tell whether the baseline is the very run that the log has the usage of."""
        return self.as_it_ran and self.pricing.keeps_the_logs_cache


def replay(
    run: RecordedRun, options: ReplayOptions, *, copied: Collection[str] = (), quotes: bool = False
) -> Replay:
    """Steps whose fingerprints are `copied` are played, since they shape the rest, but not billed.

    With `quotes`, edits and misses keep the text of their messages.
    """
    sizes = Sizes(run, as_it_ran=options.as_it_ran)
    occasions = list(_occasions(run, options, sizes))
    script = Script(
        run=run,
        occasions=occasions,
        sizes=sizes,
        needs=Needs(run),
        copied=copied,
        summary_tokens=options.summary_tokens,
        quotes=quotes,
    )
    numbers = accumulate((not step.is_compaction for step in run.steps), initial=1)
    numbered = list(zip(numbers, run.steps, occasions, strict=False))
    own = [(step, occasion) for _, step, occasion in numbered if step.fingerprint not in copied]
    recorded = [at.tariff.profile.dollars(at.recorded) for _, at in own if at.recorded]
    tariffs = Counter[Tariff](at.tariff for step, at in own if not step.is_compaction)
    strategies = dict.fromkeys([BASELINE, *options.strategies])
    return Replay(
        name=run.name,
        source=run.source,
        is_made_up=run.is_made_up,
        tariffs=dict(tariffs.most_common()) or {occasions[0].tariff: 0},
        tool_calls=sum(len(step.results) for step, _ in own),
        timed=run.timed,
        pauses=[number for number, _, occasion in numbered if occasion.outlasts_cache],
        compactions=[number for number, step, _ in numbered if step.is_compaction],
        recorded_dollars=sum(recorded) if recorded else None,
        unlogged_tokens=max(sizes.extents[0].head - sizes.logged_head, 0),
        damage=run.damage,
        notices=[*run.notices, *_notices(run, [step for step, _ in own], sizes, options)],
        outcomes={strategy: Player(script, strategy).play() for strategy in strategies},
        is_quoted=quotes,
    )


def _occasions(run: RecordedRun, options: ReplayOptions, sizes: Sizes) -> Iterator[Occasion]:
    now = next((step.time for step in run.steps if step.time is not None), 0.0)
    size_before = None
    tariffs = options.pricing.for_steps(run)
    for step, tariff, extent in zip(run.steps, tariffs, sizes.extents, strict=True):
        pause = 0.0 if step.time is None else step.time - now
        now += pause
        recorded = step.usage if options.follows_recorded_cache else None
        unread = None
        if recorded and size_before and prompt_size(step) and step.kept is None:
            unread = size_before - recorded.cache_read
        yield Occasion(tariff, extent, now, pause, recorded, unread)
        size_before = prompt_size(step)


def _notices(
    run: RecordedRun, own: Sequence[RecordedStep], sizes: Sizes, options: ReplayOptions
) -> Iterator[str]:
    if copies := len(run.steps) - len(own):
        yield f"it shares {counted(copies, 'request')} with an earlier log, which is billed instead"
    if not options.as_it_ran:
        return
    if any(step.usage for step in own) and (uncounted := sum(not step.usage for step in own)):
        yield f"the log has no usage for {counted(uncounted, 'request')}; that is estimated"
    if cut := sum(map(lacks_output, own)):
        replies = counted(cut, "reply", "replies")
        yield f"the log counts only the first tokens of {replies}; the replay bills them whole"
    if any(e.trimmed > NOTABLE_TRIM * (e.head + e.logged) for e in sizes.extents):
        yield "the agent sent less than its log holds, and no strategy is credited with that"
