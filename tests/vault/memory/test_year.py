from xml.etree import ElementTree

from bench import memory_year


def test_the_simulation_finds_every_line_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(memory_year, "SESSIONS_A_WEEK", 1)
    assert memory_year.main(["--weeks", "4", "--plot", str(tmp_path / "plot.svg")]) == 0
    printed = capsys.readouterr().out
    assert "with upkeep: of 1" in printed
    assert "the write named the earlier note for 1, and the review page lists 1" in printed
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}polyline")) == 8
