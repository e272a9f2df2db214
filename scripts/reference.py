"""Print the manual's API reference, from the docstrings: `make docs` writes it."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import bayesbandit as bb

SECTIONS = {
    "world": "Worlds",
    "logs": "Logs",
    "online": "Priors, policies, simulation and the agent",
    "offline": "PyMC models",
    "checks": "Checks",
    "evaluation": "Evaluation",
    "studies": "Sweeps and the paper",
    "presentation": "Plots and the report",
    "storage": "Storage",
}


def signature(name: str, thing: Any) -> str:
    """The call, without annotations."""
    found = inspect.signature(thing)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    call = name + str(found.replace(parameters=kept, return_annotation=found.empty))
    call = call.replace("prior=<factory>", "prior=Prior()")
    return f"```text\n{textwrap.fill(call, 96, subsequent_indent='    ')}\n```"


def markdown(thing: Any) -> Iterator[str]:
    """A numpydoc docstring's paragraphs, with its entries as lists."""
    summary, *sections = re.split(r"\n(\w+)\n-{3,}\n", inspect.getdoc(thing) or "")
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        else:
            yield f"**{title}**"
            yield "\n".join(map(entry, re.split(r"\n(?=\S)", body.strip())))


def entry(text: str) -> str:
    """One parameter or result, as an item of a list."""
    head, _, description = text.partition("\n")
    name, _, kind = head.partition(" : ")
    title = f"- `{name}`" + f", {kind}" * bool(kind)
    return (
        f"{title}:\n{textwrap.indent(textwrap.dedent(description), '  ')}" if description else title
    )


def describe(name: str, thing: Any) -> Iterator[str]:
    """A function, or a class with its own public members."""
    yield f"### `{name}`"
    yield signature(name, thing)
    yield from markdown(thing)
    members = vars(thing) if inspect.isclass(thing) else {}
    members = {k: getattr(thing, k) for k in members if not k.startswith("_")}
    for key, member in members.items():
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield f"#### `{name}.{key}`"
            yield signature(key, member)
            yield from markdown(member)
        elif hasattr(member, "__get__") and member.__doc__:
            yield f"`{name}.{key}`: " + "\n\n".join(markdown(member))


def page() -> str:
    """The whole page."""
    parts = ["# API reference", "`make docs` builds this page from the docstrings."]
    public = {name: getattr(bb, name) for name in bb.__all__ if not name.startswith("_")}
    for package, title in SECTIONS.items():
        own = {n: thing for n, thing in public.items() if thing.__module__.split(".")[1] == package}
        parts += [f"## {title}", " · ".join(f"[`{name}`](#{name.lower()})" for name in own)]
        parts += [part for name, thing in own.items() for part in describe(name, thing)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
