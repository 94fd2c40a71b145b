"""The bare install works away from the checkout, with none of the development tools."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import skip_for_missing

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.timeout(600)  # these download the dependencies


def run(*command, cwd):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "ONCEWARD_"))}
    done = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(folder):
    """A new repository of the working tree, so that uncommitted changes are tested too."""
    if not shutil.which("git"):
        skip_for_missing("git is not installed: run `apt-get install git`.")
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ".gitignore", "LICENSE", "README.md", "pyproject.toml":
        shutil.copy(ROOT / name, folder)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *author, "commit", "--no-gpg-sign", "-m", "Snapshot", cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_demo_runs_from_a_bare_install(source, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    requirement = source(tmp_path / "source")
    run(sys.executable, "-m", "pip", "--python", python, "install", requirement, cwd=tmp_path)

    package = Path(run(python, "-c", "import onceward; print(onceward.__file__)", cwd=tmp_path))
    assert package.is_relative_to(tmp_path)
    assert package.with_name("py.typed").exists()
    assert run(python.with_name("onceward"), "demo", cwd=tmp_path)
