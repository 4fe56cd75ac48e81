"""What stands between the full history and the model: a ctxfold strategy, a rival, or nothing."""

from __future__ import annotations

from inspect_ai.model import Model

from ctxfold.bench.arms.inspect import InspectCompaction
from ctxfold.bench.arms.rival import Rival
from ctxfold.bench.design import Design, arm_kind
from ctxfold.bench.meter import MeteredModel
from ctxfold.bench.schedule import TrialLimits
from ctxfold.core.errors import invalid
from ctxfold.core.settings import STRATEGIES
from ctxfold.hosts.inspect.chat import ManagedChat


def open_arm(arm: str, meter: MeteredModel) -> Rival | ManagedChat:
    kind, design = arm_kind(arm), meter.design
    if kind == "off":
        return Rival(meter)
    if kind in STRATEGIES:
        return ManagedChat(meter, design.profile, kind, design.context_config(arm))
    if kind.startswith("langchain"):
        from ctxfold.bench.arms.langchain import RIVALS

        return RIVALS[kind](arm, meter)
    return InspectCompaction(arm, meter)


def require_usable(design: Design, model: Model, limits: TrialLimits) -> None:
    """Let each rival's own library check its settings, before anything is spent."""
    for arm in design.arms if design.host == "loop" else ():
        try:
            open_arm(arm, MeteredModel(model, design, limits))
        except (TypeError, ValueError) as error:
            raise invalid(f"cannot use the arm {arm}: {error}") from error
