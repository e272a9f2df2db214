"""The package as users install it."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a shell and POSIX paths")
ROOT = Path(__file__).parents[1]


def run(*command, cwd=None, **environment):
    """A value of None removes a variable."""
    env = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "bayesbandit", tmp_path / "source" / "bayesbandit", ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def test_an_upgrade_runs_the_new_kernels(source, tmp_path):
    venv.create(tmp_path / "env")
    python, (site,) = tmp_path / "env/bin/python", (tmp_path / "env").glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    script = """import bayesbandit as bb
world = bb.World.random(3, 2, 2, seed=0)
print(bb.simulate(world, bb.Greedy(), 200, 1, 0).regret[0, 0, -1].item())"""

    def install():
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
        options = "--no-deps", "--no-index", "--force-reinstall"
        run(
            sys.executable,
            "-m",
            "pip",
            "--python",
            python,
            "install",
            *options,
            *source.glob("dist/*"),
        )

    def simulate():
        return run(python, "-c", script, cwd=tmp_path, NUMBA_CACHE_DIR=None)

    install()
    first = simulate()
    assert "compiling" in first.stderr
    # The simulator's own file is unchanged, but with every score tied it now plays at random.
    scoring = source / "bayesbandit/online/policies/scoring.py"
    scoring.write_text(scoring.read_text("utf-8").replace("TIE = 1e-10", "TIE = 1e10"), "utf-8")
    install()
    assert list(site.rglob("job._play*.nbc")), "pip leaves the old kernels"
    assert float(simulate().stdout) > 3 * float(first.stdout)


def test_it_works_read_only_with_no_home_and_in_single_precision(source, tmp_path):
    for package in source.rglob("__init__.py"):  # Not even root can then make these folders.
        (package.parent / "__pycache__").touch()
    script = """import numpy as np, bayesbandit as bb
assert "source" in bb.__file__
agent, rng = bb.Agent([0, 1], 1, seed=0), np.random.default_rng(0)
agent.update([d.id for d in agent.choose(rng.normal(size=(300, 1)))], rng.normal(size=300))
print(bb.compare(agent.log(), seed=0).verdict, bb.build_model(agent.log())["eta"].dtype)"""
    unset = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "MPLCONFIGDIR"])
    settings = {"HOME": "/dev/null/home", "TMPDIR": tmp_path, "PYTENSOR_FLAGS": "floatX=float32"}
    done = run(sys.executable, "-c", script, cwd=source, **unset, **settings)
    assert done.stdout.split() == ["adequate", "float64"]
    assert len(done.stderr) < 1000, "progress must not fill a redirected output"
    (cache,) = tmp_path.glob("bayesbandit-*")
    assert cache.stat().st_mode & 0o777 == 0o700
    assert list(cache.rglob("*.nbc"))


def test_an_unsupported_python_is_refused_and_its_environment_made_again(tmp_path):
    fake = tmp_path / "env/bin/python"
    fake.parent.mkdir(parents=True)
    fake.write_text(
        f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = 3, 15; $2"'
    )
    fake.chmod(0o755)
    with pytest.raises(AssertionError, match=r"needs Python 3\.12 to 3\.14"):
        run("sh", ROOT / "scripts/find-python", PYTHON=fake)
    (tmp_path / "env/pyvenv.cfg").touch()
    # With no index, pip stops at once. By then the environment has been replaced.
    offline = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path, "PYTHON": sys.executable}
    with pytest.raises(AssertionError, match="hatchling"):
        run("make", "install", f"VENV={tmp_path}/env", cwd=ROOT, MAKEFLAGS=None, **offline)
    assert (
        run(fake, "-c", "import sys; print(sys.version_info[1])").stdout
        == f"{sys.version_info[1]}\n"
    )


def test_all_that_is_imported_is_declared_and_private_parts_are_pinned():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names, owners = {re.match(r"[\w-]+", line)[0] for line in declared}, packages_distributions()
    for path in ROOT.glob("bayesbandit/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) else []
            for top in {m.split(".")[0] for m in modules} - {
                *sys.stdlib_module_names,
                "bayesbandit",
            }:
                assert names & {name.lower().replace("_", "-") for name in owners[top]}, (path, top)
    assert {line.split("==")[0] for line in declared if "==" in line} == {"nutpie", "pytensor"}
