"""Rules on the source that no linter checks."""

import re
from collections import Counter

from tests.support.fleet_text import ROOT

POSSESSIVE_GROUP = re.compile(r"(?<!\\)(?:\\\\)*\)(?:[*+?]|\{[\d,{}]+\})\+")


def test_no_group_is_repeated_possessively():
    """Debian 12's Python, 3.11.2, mismatches them. An atomic group around the plain repeat works there."""
    tops = ("packages", "provisioner", "roles", "bench")
    sources = [path for top in tops for path in (ROOT / top).rglob("*.py")]
    found = [
        f"{path.relative_to(ROOT)}:{number}"
        for path in sources
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if POSSESSIVE_GROUP.search(line)
    ]
    assert len(sources) > 100
    assert found == []


def sources():
    paths = (path for part in ("provisioner", "packages") for path in (ROOT / part).rglob("*.py"))
    return [path for path in paths if "kblab" not in path.parts]


def test_a_class_name_means_one_thing():
    names = Counter(
        name for path in sources() for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text())
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_sql_stays_in_the_index_in_search_and_in_the_queue():
    with_sql = {
        path for path in sources() if re.search(r"\bSELECT |\.(rows|execute)\(f?\"", path.read_text())
    }
    assert {path.relative_to(ROOT).parts[2] for path in with_sql} == {"index", "search", "tasks"}
