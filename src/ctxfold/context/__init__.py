"""`Context`: matches a caller's history to the store, and drives the engine's step."""

from ctxfold.context.context import Context
from ctxfold.context.request import Request, SummaryRequest

__all__ = ["Context", "Request", "SummaryRequest"]
