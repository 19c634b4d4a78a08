import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)


def test_imports_follow_the_layers():
    linted = python("from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))")
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    modules = [path for name in ("common", "eval", "submission", "systems") for path in (ROOT / name).rglob("*.py")]
    mapped = {".".join(["firstshot", *path.parent.relative_to(ROOT).parts]) for path in modules}
    assert {
        "firstshot",
        "firstshot.commands",
        "firstshot.config",
        "firstshot.detector",
        "firstshot.detector.older_formats",
        "firstshot.monitor",
        "firstshot.monitor.output",
        "firstshot.runner",
    } | mapped == set(listed)


def test_planning_scoring_and_packaging_load_no_heavy_library():
    heavy = "{'torch', 'sklearn', 'transformers'}"
    loaded = python(f"import sys, firstshot.cli, firstshot.run; print(*{heavy} & sys.modules.keys())")
    assert (loaded.returncode, loaded.stdout.strip()) == (0, "")
