from hypothesis import given
from hypothesis import strategies as st

from kbnode.keeper.sandbox.history.path_set import PathSet

PATHS = st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(st.booleans(), PATHS)), PATHS)
def test_it_lists_what_a_search_of_all_paths_finds(steps, folder):
    paths, plain = PathSet(), set()
    for is_added, path in steps:
        for one in (paths, plain):
            (one.add if is_added else one.discard)(path)
    expected = sorted(path for path in plain if path.startswith(folder + "/"))
    assert (sorted(paths.below(folder)), paths.has_any_below(folder)) == (expected, bool(expected))
