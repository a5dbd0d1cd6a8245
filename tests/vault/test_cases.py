"""Cross-checks against the reference data."""

import json

from bench.relevance import mean_ndcg, measure
from bench.small_vault import CASES
from kbvault.cli import main


def test_the_obsidian_cases_pass_through_the_command(shared, tmp_path, capsys):
    for case in json.loads((shared / "obsidian-cases.json").read_text()):
        vault = tmp_path / case["name"]
        for path, text in case["files"].items():
            (vault / path).parent.mkdir(parents=True, exist_ok=True)
            (vault / path).write_bytes(text.encode())

        def kb(*arguments, vault=vault):
            assert (
                main([*arguments, "--vault", str(vault), "--cache", str(tmp_path / "cache"), "--json"]) == 0
            )
            return json.loads(capsys.readouterr().out)

        got = {**kb("links", case["note"]), **kb("tags", "--path", case["note"])}
        for key in {"tags", "links", "unresolved"} & set(case):
            assert set(got[key]) == set(case[key]), case["name"]
        for query, path in case.get("search", {}).items():
            assert kb("search", query)["hits"][0]["path"] == path, case["name"]


def test_relevance_on_cranfield(shared):
    scores = measure(shared / "relevance" / "cranfield")
    assert mean_ndcg(scores.related["cranfield"]) >= 0.42
    assert scores.identifiers_first == len(CASES)
