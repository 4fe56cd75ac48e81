"""Google's Vertex AI, as a host of Gemini and Claude."""

from __future__ import annotations

from dataclasses import replace

from ctxfold.core.profile import Profile
from ctxfold.providers.description import Provider


def _on_vertex(profile: Profile) -> Profile:
    if not profile.name.startswith("claude"):
        return profile
    # platform.claude.com/docs/en/api/overview#request-size-limits
    return replace(profile, max_request_bytes=30_000_000)


PROVIDER = Provider(
    name="vertex",
    prefixes=(
        "vertex",
        "vertex_ai",
        "vertex_ai_beta",
        "google-vertex",
        "google-cloud",
        "google_vertexai",
        "google_anthropic_vertex",
    ),
    price_list="google",
    hosts=True,
    spelling=r"(?:(?:.*/)?publishers/\w+/models/|(?=claude.*@))(?P<model>[^@]+)(?:@\w+)?",
    host_rules=_on_vertex,
)
