import pytest

from kbfleet.config.task_values import time_limit
from kbvault.errors import BadRequest
from kbvault.text.spans import span_seconds
from kbvault.tools.listing import _moment


@pytest.mark.parametrize("typed", ["1M", "30 M", " 6M ago ", "2M AGO", "1\u00a0M", "1mo", "1Ms", "1y"])
def test_a_span_that_may_be_months_is_refused_to_agents_and_in_time_limits(typed):
    with pytest.raises(BadRequest):
        _moment(typed)
    with pytest.raises(ValueError, match="cannot be a time limit"):
        time_limit(typed)


@pytest.mark.parametrize(
    ("typed", "seconds"), [("1m", 60), ("2 MIN", 120), ("3 Minutes ago", 180), ("1H", 3600), ("1D", 86400)]
)
def test_case_matters_to_no_other_span(typed, seconds):
    assert span_seconds(typed) == seconds
