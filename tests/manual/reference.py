"""Writes the manual's reference from the code, between `<!-- scripts/docs: NAME -->` and `<!-- end -->`."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

from kbfleet.config.json_schema import fleet_schema
from kbfleet.tasks import AgentTasks
from kbfleet.vaults import Vaults

PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("fleet-file.md", "python-api.md")]
BLOCK = re.compile(r"(<!-- scripts/docs: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
OWN_TABLES = {"WorkspaceConfig": "workspaces", "AgentConfig": "agents", "MemoryConfig": "memory-thresholds"}


def blocks():
    schema = fleet_schema()
    sections = schema["$defs"]
    tabled = {"FleetConfig": schema} | {name: sections[name] for name in OWN_TABLES}
    returned = (each.return_annotation for owner in (Vaults, AgentTasks) for *_, each in methods(owner))
    results = {kind.__name__: dataclasses.fields(kind) for kind in dataclasses_in(returned)}
    fields = (
        (f"`{name}`", ", ".join(f"`{field.name}: {short(field.type)}`" for field in results[name]))
        for name in sorted(results)
    )
    return {
        **{name: table(("Key", "Default", "Meaning"), keys(one, sections)) for name, one in tabled.items()},
        "Vaults": signatures(Vaults),
        "AgentTasks": signatures(AgentTasks),
        "results": table(("Result", "Fields"), fields),
    }


def keys(section, sections, prefix=""):
    for key, setting in section["properties"].items():
        by_name = setting.get("additionalProperties")
        inner = by_name if isinstance(by_name, dict) else setting
        first, *others = sorted(inner.get("anyOf", [inner]), key=lambda one: "const" in one)
        is_section = all(other == {"type": "null"} or "const" in other for other in others)
        name = first.get("$ref", "").rpartition("/")[2] if is_section else ""
        meaning = describe(setting) + (f" [Its keys](#{OWN_TABLES[name]})." if name in OWN_TABLES else "")
        if meaning:
            label = f"**`{prefix}{key}`**" if key in section.get("required", ()) else f"`{prefix}{key}`"
            default = str(setting.get("default", "")).replace("'", "")
            default = default.lower() if default in ("True", "False") else default
            yield label, default and f"`{default}`", meaning
        if name and name not in OWN_TABLES:
            yield from keys(sections[name], sections, f"{prefix}{key}.{'NAME.' if by_name else ''}")


def describe(setting):
    text = " ".join(setting.get("description", "").split())
    if "minimum" in setting and "maximum" in setting:
        text += f" From {setting['minimum']} to {setting['maximum']}."
    first, *others = setting.get("anyOf", [setting])
    if any(other.get("type") == "array" for other in others):
        return text  # its words are not all that it takes
    choices = [word for word in first.get("items", first).get("enum", ()) if isinstance(word, str)]
    if not all(word in text for word in choices):
        text += f" Choices: {', '.join(f'`{word}`' for word in choices)}."
    return text


def methods(owner):
    for name, method in vars(owner).items():
        if not name.startswith("_"):
            yield name, inspect.getdoc(method) or "", inspect.signature(method)


def signatures(owner):
    entries = (
        "\n    ".join([name + short(signature).replace("self, ", ""), *filter(None, doc.splitlines())])
        for name, doc, signature in methods(owner)
    )
    return "```\n" + "\n\n".join(entries) + "\n```"


def dataclasses_in(annotations):
    for annotation in annotations:
        if dataclasses.is_dataclass(annotation):
            yield annotation
            yield from dataclasses_in(field.type for field in dataclasses.fields(annotation))
        yield from dataclasses_in(typing.get_args(annotation))


def short(annotation):
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"\b(\w+\.)+(?=\w)", "", text).replace("datetime | timedelta | str", "Moment")


def table(columns, rows):
    lines = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (columns, *rows))
    return "\n".join([next(lines), "|---" * len(columns) + "|", *lines])


def rewritten(page):
    made = blocks()
    return BLOCK.sub(lambda old: f"{old[1]}\n{made[old[2]]}\n\n{old[3]}", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page), encoding="utf-8")
