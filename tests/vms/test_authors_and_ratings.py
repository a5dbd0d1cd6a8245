"""What one VM says of a note reaches another over NFS."""

from tests.support.keeper import wait_until
from tests.support.keeper_lab import staged


def test_a_colleague_sees_the_author_and_the_rating(fleet):
    with staged(fleet) as stage, stage.guests[stage.a].mcp() as writer, stage.guests[stage.b].mcp() as reader:
        path = f"{stage.folder}/cure.md"
        writer.call("write_note", path=path, content="Feed the narwhal.")
        wait_until(lambda: f" · by {stage.a}" in reader.call("search_notes", query="narwhal").text)
        reader.call("rate_note", path=path, outcome="failed", comment="Il mord")
        wait_until(lambda: "Rated: failed 1." in writer.call("read_note", path=path).text)
        assert '"Il mord"' in writer.call("search_notes", query="narwhal").text
