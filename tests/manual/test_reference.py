"""What the manual takes from the code is there, and up to date."""

from tests.manual.reference import BLOCK, PAGES, blocks, rewritten


def test_the_generated_reference_is_current():
    shown = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        assert text == rewritten(page), "run: scripts/docs"
        shown += [found[2] for found in BLOCK.finditer(text)]
    assert sorted(shown) == sorted(blocks())
