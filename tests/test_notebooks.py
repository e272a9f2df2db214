"""Each notebook runs at its small size, and tells the story that its text does."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

GOOD, BAD = "Adequate", "Inadequate"
VERDICTS = {
    "1-quick-start": [BAD, GOOD],
    "2-the-model-in-pymc": [GOOD],
    "3-when-to-trust-it": [
        GOOD,
        BAD,
        BAD,
        *[BAD, GOOD] * 2,
        GOOD,
        *[BAD, GOOD] * 2,
        "Inconclusive",
        GOOD,
    ],
    "4-your-own-log": [GOOD],
    "5-the-paper": [],
}
NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook(path, tmp_path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code), "clear its outputs"
    assert "QUICK = False" in code[0].source
    code[0].source = code[0].source.replace("QUICK = False", "QUICK = True")
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in code for output in cell.outputs]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 4
    text = "\n".join(
        one.get("text") or one.get("data", {}).get("text/plain", "") for one in outputs
    )
    assert re.findall(r"(Adequate|Inadequate|Inconclusive)\. ", text) == VERDICTS[path.stem]
    assert "Warning" not in text
