"""The archives of agent programs, from a registry on loopback."""

import base64
import hashlib
import re
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

import pytest

from kbfleet.ansible import search_model
from kbfleet.ansible.addon_contents import lock_of
from kbfleet.ansible.locked_packages import unpack_locked
from kbfleet.errors import KbfleetError
from kbfleet.resources import ROLES
from kbvault.clients import CLIENT_NAMES
from kbwire.programs import PROGRAMS
from tests.support.fleet_text import ROOT
from tests.support.gateway import serving


@pytest.mark.parametrize("name", CLIENT_NAMES)
def test_each_lock_pins_the_recorded_version_that_the_client_tests_use_and_names_no_host(name):
    kind, _, package = PROGRAMS[name].package.partition(":")
    lock, version = lock_of(name).read_text(), re.search(r"\d+\.\d+\.\d+", package)[0]
    assert (re.sub(r"\[.*\]", "", package) + " " if kind == "pypi" else f" npm:{package} sha512-") in lock
    assert "://" not in lock
    assert re.search(rf"^{name} .*{version}$", (ROOT / "tests/real_clients/versions.txt").read_text(), re.M)


def test_a_package_is_unpacked_only_if_it_has_its_checksum(tmp_path, monkeypatch):
    packed, lock = tmp_path / "@maker/tool/-/tool-1.0.tgz", tmp_path / "lock"
    packed.parent.mkdir(parents=True)
    with tarfile.open(packed, "w:gz") as archive:
        archive.add(__file__, "package/bin/tool")
    checksum = base64.b64encode(hashlib.sha512(packed.read_bytes()).digest()).decode()
    lock.write_text(f"app npm:@maker/tool@1.0 sha512-{checksum}\n")
    with serving(
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    ) as web:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"http://127.0.0.1:{web.server_port}/")
        unpack_locked(lock, tmp_path / "good")
        packed.write_bytes(packed.read_bytes() + b"\0")
        with pytest.raises(KbfleetError, match="does not have its pinned checksum"):
            unpack_locked(lock, tmp_path / "bad")
        packed.unlink()
        with pytest.raises(KbfleetError, match=r"status 404.*NPM_CONFIG_REGISTRY"):
            unpack_locked(lock, tmp_path / "bad")
    assert ((tmp_path / "good/app/bin/tool").is_file(), (tmp_path / "bad").exists()) == (True, False)


def test_the_modules_that_roles_import_or_run_exist():
    text = "".join(file.read_text() for file in ROLES.rglob("*") if file.suffix in (".py", ".yml"))
    imports = re.findall(r"^from (kbvault[\w.]*) import (\w+)", text + search_model._TRIAL, re.M)
    imports += [(module, "main") for module in re.findall(r"kbfleet\.ansible\.\w+", text)]
    assert len(imports) > 2
    assert [(module, name) for module, name in imports if not hasattr(import_module(module), name)] == []
