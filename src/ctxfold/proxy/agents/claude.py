"""Claude Code."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.proxy.agents.description import (
    SERVER_NAME,
    TOOLS,
    CannotWrap,
    Invocation,
    Kind,
    KnownAgent,
    Launch,
    take_option,
    without_forward_proxy,
    write_json,
)
from ctxfold.proxy.routes import ANTHROPIC_ROUTE, ANTHROPIC_URL, MCP_ROUTE, Routes

_BASE_URL = "ANTHROPIC_BASE_URL"
_COMPACT_WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
_WINDOW = 400_000
"""Claude Code compacts shortly before this by itself, also on models with a larger window."""
_VARIABLES = {
    # Without it, a compaction or a side request looks like a turn.
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
    # Without it, on some models Claude Code compacts only once the provider refuses a request.
    _COMPACT_WINDOW: str(_WINDOW),
}
_ALLOWED = [f"mcp__{SERVER_NAME}__{tool}" for tool in TOOLS]
_OTHER_CONNECTIONS = (
    *(f"CLAUDE_CODE_USE_{host}" for host in ("BEDROCK", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS")),
    *("CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_CLIENT_CERT", "ANTHROPIC_UNIX_SOCKET"),
)
_OUTLIVING_FLAGS = {"--bg", "--background", "--tmux", "--desktop"}
_KINDS: dict[str, Kind] = {
    "main": "turn",
    "subagent": "turn",
    "workflow": "turn",
    "compaction": "compaction",
}


def _launch(invocation: Invocation) -> Launch:
    if flags := _OUTLIVING_FLAGS.intersection(invocation.arguments):
        raise CannotWrap(f"a session started with {flags.pop()} would outlive the proxy")
    given, arguments = take_option(invocation.arguments, "--settings")
    settings = _given_settings(given[-1]) if given else {}
    layers = [*_saved_settings(invocation), settings]
    variables = dict(invocation.environment)
    for layer in layers:
        variables |= {name: str(value) for name, value in layer.get("env", {}).items()}
    for name in _OTHER_CONNECTIONS:
        if variables.get(name, "").lower() not in ("", "0", "false"):
            raise CannotWrap(f"the proxy cannot connect as {name} asks")

    ours = {_BASE_URL: invocation.proxy_url + ANTHROPIC_ROUTE, **_VARIABLES}
    windows = [
        *(layer["autoCompactWindow"] for layer in layers if "autoCompactWindow" in layer),
        *take_option(arguments, "--autocompact").values,
        *filter(None, [variables.get(_COMPACT_WINDOW)]),
    ]
    if windows or not invocation.offers_tools:
        del ours[_COMPACT_WINDOW]
    # A settings file's `env` beats the environment, and `--settings` beats the other files.
    settings["env"] = settings.get("env", {}) | ours | without_forward_proxy(variables)
    added = []
    if invocation.offers_tools:
        permissions = settings.setdefault("permissions", {})
        permissions["allow"] = [*permissions.get("allow", ()), *_ALLOWED]
        servers = _mcp_config(invocation.proxy_url)
        added = ["--mcp-config", write_json(invocation.folder / "mcp.json", servers)]
    # This comes last, because --mcp-config would take a prompt after it for another file.
    added += ["--settings", write_json(invocation.folder / "settings.json", settings)]
    return Launch(
        arguments=[*added, *arguments],
        routes=Routes(anthropic=variables.get(_BASE_URL) or ANTHROPIC_URL),
        environment=ours,
        window=_tokens(str(windows[-1])) if windows else None,
    )


def _mcp_config(proxy_url: str) -> Json:
    # With alwaysLoad, `claude -p` waits for the server, so its first request has the tools too.
    server = {"type": "http", "url": proxy_url + MCP_ROUTE, "alwaysLoad": True}
    return {"mcpServers": {SERVER_NAME: server}}


def _given_settings(value: str) -> Json:
    try:
        text = value if value.lstrip().startswith("{") else Path(value).read_text("utf-8-sig")
        return _settings(text)
    except (OSError, ValueError) as error:
        raise invalid(f"--settings must be a JSON object or a file with one: {error}") from None


def _saved_settings(invocation: Invocation) -> list[Json]:
    """Return the settings in Claude Code's files, the weakest first."""
    arguments, chosen = invocation.arguments, invocation.environment.get("CLAUDE_CONFIG_DIR")
    state = _read(Path(chosen or Path.home(), ".claude.json"))
    users_file = Path(chosen or Path.home() / ".claude", "settings.json")
    folders = [Path.cwd(), _repository(Path.cwd())]
    files = {
        "user": [users_file],
        "project": [Path.cwd() / ".claude/settings.json"],
        "local": [folder / ".claude/settings.local.json" for folder in folders],
    }
    sources = take_option(arguments, "--setting-sources").values or [",".join(files)]
    wanted = "" if "--restricted" in arguments else sources[-1]
    used = [file for source in files if source in wanted for file in files[source]]
    layers = {file: _read(file) for file in used}
    # A cloned project must not get the user's key before Claude Code itself would send it.
    projects = [state.get("projects", {}).get(folder.as_posix(), {}) for folder in folders]
    is_trusted = any(project.get("hasTrustDialogAccepted") for project in projects)
    if not (is_trusted or {"-p", "--print"} & set(arguments)):
        for file, layer in layers.items():
            if file != users_file and _BASE_URL in layer.get("env", {}):
                raise CannotWrap(f"{file} sets {_BASE_URL}, and you have not trusted this folder")
    return [{"env": state.get("env", {})}, *layers.values()]


def _repository(folder: Path) -> Path:
    """Return the root of the main checkout that `folder` belongs to, or else `folder`."""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    if (root / ".git").is_file():
        link = (root / ".git").read_text("utf-8").removeprefix("gitdir:").strip()
        if (admin := (root / link).resolve()).parent.name == "worktrees":
            return admin.parents[2]
    return root


def _read(file: Path) -> Json:
    try:
        return _settings(file.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise CannotWrap(f"{file} may name a base URL, and cannot be read ({error})") from None


def _settings(text: str) -> Json:
    settings = json.loads(text.strip() or "{}")
    if not isinstance(settings, dict) or not all(
        isinstance(settings.get(name, {}), dict) for name in ("env", "permissions")
    ):
        raise ValueError("the settings, their env and their permissions must be objects")
    return settings


def _tokens(text: str) -> int | None:
    digits = text.lower().replace("k", "000").replace("m", "000000")
    return int(digits) if digits.isdecimal() else None


def _kind(headers: Mapping[str, str]) -> Kind:
    return _KINDS.get(headers.get("x-claude-code-request-class", "main"), "side")


def _instructions(proxy_url: str) -> str:
    variables = {_BASE_URL: proxy_url + ANTHROPIC_ROUTE, **_VARIABLES}
    return (
        f"In its settings: {json.dumps({'env': variables, 'permissions': {'allow': _ALLOWED}})}\n"
        f"In a file for --mcp-config: {json.dumps(_mcp_config(proxy_url))}"
    )


AGENT = KnownAgent(
    name="claude",
    launch=_launch,
    instructions=_instructions,
    key_headers=("x-claude-code-session-id", "x-claude-code-agent-id"),
    kind=_kind,
    summary_pattern=rb"This session is being continued from a previous conversation",
    window=_WINDOW,
    call_id_field="claudecode/toolUseId",
)
