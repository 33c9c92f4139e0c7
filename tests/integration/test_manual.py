"""The manual's links resolve, its examples are valid, and its generated pages are current."""

import ast
import re
import runpy
import shlex
import tomllib

import typer.main
from support.manual import CODE_BLOCK, DOCS, ROOT

import millsight
from millsight.cli.main import app
from millsight.evaluation.acceptance.limits import AcceptanceLimits
from millsight.methods.registry import METHODS
from millsight.part_inspection.config import PartsConfig
from millsight.streaming.config import LineConfig

PACKAGE = ROOT / "src" / "millsight"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *PACKAGE.rglob("*.md")]
SCHEMA_BY_KEY = {"view": PartsConfig, "min_detection": AcceptanceLimits}


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def list_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", read_prose(page))
    for target in targets:
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def list_anchors(page):
    """The anchors that GitHub derives from the headings."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_code_blocks(*languages):
    for page in PAGES:
        for language, _, code in CODE_BLOCK.findall(page.read_text("utf-8")):
            if language in languages:
                yield page.relative_to(ROOT), code


def list_commands(code):
    """The arguments of each `millsight` command in a shell block."""
    for command in re.findall(r"(?:^|-m )millsight (.*)$", code, re.M):
        yield shlex.split(command, comments=True)


def test_links_resolve_to_files_and_headings():
    broken = [
        f"{page.relative_to(ROOT)}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken == []


def test_index_reaches_every_page_and_image():
    reached, pending = set(), [DOCS / "README.md"]
    while pending:
        path = pending.pop()
        if path not in reached and path.suffix == ".md":
            pending += [target for target, _ in list_links(path)]
        reached.add(path)
    assert {*DOCS.rglob("*.md"), *DOCS.rglob("*.png")} - reached == set()


def test_repository_paths_in_pages_and_source_exist():
    pattern = r"(?<![\w/.])(?:docs|benchmarks|tests|src)/[\w/-]+\.(?:md|py)"
    files = [*PAGES, *(ROOT / "src").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    missing = [
        f"{file.relative_to(ROOT)}: {path}"
        for file in files
        for path in re.findall(pattern, file.read_text("utf-8"))
        if not (ROOT / path).exists()
    ]
    assert missing == []


def test_methods_each_have_a_page():
    assert {page.stem for page in (DOCS / "methods").iterdir()} == set(METHODS)


def test_generated_reference_matches_code():
    for name, content in runpy.run_path(DOCS / "generate_reference.py")["render_pages"]().items():
        stored = (DOCS / "reference" / name).read_text("utf-8")
        assert stored == content, "run: python docs/generate_reference.py"


def test_shell_examples_parse_as_commands():
    root = typer.main.get_command(app)
    examples = [
        arguments for _, code in list_code_blocks("sh", "") for arguments in list_commands(code)
    ]
    assert len(examples) > 50
    for example in examples:
        command, arguments = root, example
        while arguments[0] in getattr(command, "commands", ()):
            command, arguments = command.commands[arguments[0]], arguments[1:] or ["--"]
        if arguments != ["--version"]:
            parameters = command.make_context(shlex.join(example), list(arguments)).params
            assert parameters.get("method") in (None, *METHODS), example


def test_toml_examples_are_valid_settings():
    examples = [code for page, code in list_code_blocks("toml") if "development" not in page.parts]
    assert examples
    for code in examples:
        content = tomllib.loads(code)
        schema = next((SCHEMA_BY_KEY[key] for key in content if key in SCHEMA_BY_KEY), LineConfig)
        schema.model_validate(content)


def test_python_examples_use_exported_names():
    for page, code in list_code_blocks("python"):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "millsight":
                assert node.attr in millsight.__all__, page


def test_development_pages_name_existing_modules():
    packages = "|".join(path.name for path in PACKAGE.iterdir() if path.is_dir())
    paths = {
        path
        for page in DOCS.glob("development/*.md")
        for path in re.findall(rf"`((?:{packages})/[\w/.]*)`", read_prose(page))
    }
    assert len(paths) > 20
    assert [path for path in paths if not (PACKAGE / path).exists()] == []


def test_development_examples_import():
    examples = [code for page, code in list_code_blocks("python") if "development" in page.parts]
    assert len(examples) == 4
    for code in examples:
        exec(code, {"__name__": "example"})
