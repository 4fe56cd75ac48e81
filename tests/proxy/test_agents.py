"""Pointing an agent at the proxy keeps what the user has set up."""

import json
from pathlib import Path

import pytest

from ctxfold.proxy.agents import AGENTS, codex
from ctxfold.proxy.agents.description import CannotWrap, Invocation

PROXY = "http://127.0.0.1:1/secret"


@pytest.fixture(autouse=True)
def _empty_home(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(codex, "_SYSTEM_CONFIG", tmp_path / "none")


def launch(name, *arguments, offers_tools=True, **environment):
    invocation = Invocation(
        arguments=arguments,
        environment=environment,
        proxy_url=PROXY,
        folder=Path.home(),
        offers_tools=offers_tools,
    )
    return AGENTS[name].launch(invocation)


def write(path, content):
    (file := Path(path).expanduser()).parent.mkdir(exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content)
    file.write_text(text, "utf-8-sig", newline="\r\n")


def base_url(name):
    return {"env": {"ANTHROPIC_BASE_URL": f"http://{name}"}}


def given_settings(launched):
    return json.loads(
        Path(launched.arguments[launched.arguments.index("--settings") + 1]).read_text()
    )


def test_claude_codes_base_url_is_found_where_it_would_look():
    def found(*arguments):
        return launch(
            "claude", "-p", *arguments, ANTHROPIC_BASE_URL="http://shell"
        ).routes.anthropic

    assert launch("claude").routes.anthropic == "https://api.anthropic.com"
    assert found() == "http://shell"
    for path in ("~/.claude/settings.json", ".claude/settings.json", ".claude/settings.local.json"):
        write(path, base_url(len(path)))
        assert found() == f"http://{len(path)}"
    assert found("--setting-sources", "user") == "http://23"
    assert found("--restricted") == "http://shell"
    assert found("--settings", json.dumps(base_url("flag"))) == "http://flag"


@pytest.mark.parametrize("folder", ["~/work/inner", "~/worktree"])
def test_claude_codes_local_settings_are_those_of_the_main_checkout(folder, monkeypatch):
    write(".claude/settings.local.json", base_url("root"))
    write(".git/HEAD", "")
    Path("inner").mkdir()
    Path("../worktree").mkdir()
    Path("../worktree/.git").write_text("gitdir: ../work/.git/worktrees/other\n")
    monkeypatch.chdir(Path(folder).expanduser())

    assert launch("claude", "-p").routes.anthropic == "http://root"


def test_a_project_that_is_not_trusted_cannot_have_the_key_sent_to_itself():
    write(".claude/settings.json", base_url("project"))
    with pytest.raises(CannotWrap, match="not trusted"):
        launch("claude")

    write("~/.claude.json", {"projects": {str(Path.cwd()): {"hasTrustDialogAccepted": True}}})

    assert launch("claude").routes.anthropic == "http://project"


def test_claude_code_keeps_its_settings_and_only_our_two_tools_are_allowed_besides():
    own = {"model": "m", "env": {"A": "1"}, "permissions": {"allow": ["Read"], "deny": ["Bash"]}}
    write("own.json", own)

    launched = launch("claude", "--settings=own.json", "--mcp-config", "a", "--", "--settings")

    settings = given_settings(launched)
    assert settings["permissions"] == {
        "allow": ["Read", "mcp__ctxfold__recall", "mcp__ctxfold__search_history"],
        "deny": ["Bash"],
    }
    assert (settings["model"], settings["env"]["A"]) == ("m", "1")
    assert launched.arguments[4:] == ["--mcp-config", "a", "--", "--settings"]
    assert "secret" not in " ".join(launched.arguments)


def test_the_users_own_compaction_window_stands():
    launched = launch("claude", "--autocompact", "150k")

    assert launched.window == 150_000
    assert "CLAUDE_CODE_AUTO_COMPACT_WINDOW" not in given_settings(launched)["env"]


@pytest.mark.parametrize("name", AGENTS)
def test_in_shadow_mode_an_agent_is_given_no_server(name):
    launched = launch(name, offers_tools=False)

    assert "mcp" not in f"{launched.arguments} {launched.environment}".replace(str(Path.home()), "")


def test_codex_keeps_its_provider_and_its_overrides():
    write("~/.codex/config.toml", '[model_providers.own]\nbase_url = "http://file/v1"')
    write("~/.codex/work.config.toml", 'model_provider = "own"\nmodel_context_window = 64000')

    default = launch("codex")
    profile = launch("codex", "exec", "-p", "work", "-cmodel=m", "Go.")
    overridden = launch("codex", "exec", "--config=openai_base_url=http://flag/v1")

    assert default.routes.openai == "https://api.openai.com/v1"
    assert default.routes.chatgpt == "https://chatgpt.com/backend-api/codex"
    assert (profile.routes.openai, profile.routes.chatgpt) == ("http://file/v1", None)
    assert profile.window == 64_000
    assert profile.arguments[1:4:2] == [
        "model=m",
        f'model_providers.own.base_url="{PROXY}/openai/v1"',
    ]
    assert profile.arguments[-4:] == ["exec", "-p", "work", "Go."]
    assert overridden.routes.openai == "http://flag/v1"


def test_opencode_keeps_the_settings_in_its_environment():
    own = {"model": "a/b", "plugin": ["mine"], "mcp": {"mine": {}}}

    launched = launch("opencode", OPENCODE_CONFIG_CONTENT=json.dumps(own))

    config = json.loads(launched.environment["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["plugin"][0], list(config["mcp"])) == (
        "a/b",
        "mine",
        ["mine", "ctxfold"],
    )


@pytest.mark.parametrize(
    ("name", "argument", "file"),
    [
        ("claude", "-p", "~/.claude/settings.json"),
        ("codex", "exec", "~/.codex/config.toml"),
        ("claude", "--bg", "unread"),
        ("codex", "--oss", "unread"),
        ("opencode", "--pure", "unread"),
        ("pi", "install", "unread"),
    ],
)
def test_where_the_upstream_is_in_doubt_the_agent_is_not_wrapped(name, argument, file):
    write(file, "{ damaged")

    with pytest.raises(CannotWrap):
        launch(name, argument)
