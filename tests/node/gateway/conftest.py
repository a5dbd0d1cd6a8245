from dataclasses import replace

import pytest

from kbwire.services import PRESETS, Upstream
from tests.support.gateway import GatewayProcess, StandIn, scripted_model, serving


@pytest.fixture
def upstream():
    with serving(StandIn()) as server:
        yield server


@pytest.fixture
def services(upstream):
    """Each API's own name leads to the scripted model, and the others to the stand-in."""
    with scripted_model() as url:
        yield {
            prefix + api: replace(preset, url=at, api=api)
            for prefix, at in (("", url), ("own-", upstream.url))
            for api, preset in PRESETS.items()
        } | {"forge": Upstream(upstream.url, "Authorization: token {secret}", ("/api/*",))}


@pytest.fixture
def gateway(tmp_path, services):
    with GatewayProcess(tmp_path) as process:
        for name in services:
            process.set_key(name, f"lab-key-{name}")
        process.declare("acme", [1, 2], services)
        yield process
