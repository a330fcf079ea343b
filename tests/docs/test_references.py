"""What the pages name exists: files, headings, options and settings."""

import re
from functools import cache
from importlib import import_module

import pytest
import typer

from docs import make_settings
from jaxformer import Config, load_config
from jaxformer.cli import COMMANDS
from tests.docs.pages import ROOT, each_page, find_blocks, read_prose, split_shell_lines

LANGUAGES = {"bash", "python", "yaml", "console", "text", "diff", "json", "math", "mermaid"}
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")
OTHER_PROGRAM = re.compile(
    r"\b(git|pip|pytest|ruff|srun|taskset|tensorboard) .*?(?=jaxformer |python |$)"
)
SETTING = re.compile(rf"(?<![\w./-])({'|'.join(Config.model_fields)})\.([a-z_]\w*+)(?!\()")
FILE_ENDINGS = {"py", "md", "json", "jsonl", "model", "tsv", "csv", "en", "de", "fr"}


def find_code(page):
    """Inline code and shell lines."""
    lines = [
        line for block in find_blocks(page, "bash", "console") for line in split_shell_lines(block)
    ]
    return [*re.findall(r"`([^`]+)`", read_prose(page)), *lines]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@cache
def list_options():
    options = {"--help"}
    for name in COMMANDS:
        app = typer.Typer(add_completion=False)
        app.command()(getattr(import_module(f"jaxformer.cli.{name}"), name))
        for parameter in typer.main.get_command(app).params:
            options.update(parameter.opts, parameter.secondary_opts)
    for script in ROOT.glob("benchmarks/**/*.py"):
        options.update(re.findall(r'add(?:_argument)?\(\s*"(--[\w-]+)"', script.read_text("utf-8")))
    return options


@each_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken.append(link)
    assert not broken


@each_page
def test_options_exist(page):
    commands = (OTHER_PROGRAM.sub("", code) for code in find_code(page))
    assert not {option for code in commands for option in OPTION.findall(code)} - list_options()


@each_page
def test_settings_exist(page, tmp_path):
    named = {setting for code in find_code(page) for setting in SETTING.findall(code)}
    known = {(section, key) for section, values in Config() for key, _ in values}
    assert not {(section, key) for section, key in named - known if key not in FILE_ENDINGS}
    for block in find_blocks(page, "yaml"):
        (tmp_path / "example.yaml").write_text(block.code, "utf-8")
        load_config(tmp_path / "example.yaml")


@each_page
def test_code_blocks_use_known_languages(page):
    assert {block.language for block in find_blocks(page)} <= LANGUAGES


def test_settings_page_matches_schema():
    if make_settings.PAGE.read_text("utf-8") != make_settings.render_page():
        pytest.fail("docs/settings.md is out of date. Run `python docs/make_settings.py`.")
