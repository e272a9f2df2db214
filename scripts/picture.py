"""Draw the README's picture, by running the README's example: `make docs` does."""

import re
from pathlib import Path

import bayesbandit as bb

ROOT = Path(__file__).parents[1]

names: dict = {}
exec(
    re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[0], names
)
figure = bb.plot_densities(names["result"], most=3)
figure.set_figheight(2.2)
figure.savefig(ROOT / "docs" / "overconfident.png", dpi=110, metadata={"Software": None})
