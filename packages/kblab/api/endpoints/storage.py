"""Storages, their content, and downloads."""

import re
from dataclasses import replace
from typing import Any

from kblab.api.errors import bad_parameter, failure, forbidden
from kblab.api.formats import DIGEST, STORAGE, VMID, list_of, matching, split_list
from kblab.api.model import lifecycle
from kblab.api.model.firewall import digest_of, require_digest
from kblab.api.model.storage import CONTENT_TYPES, Storage, Volume
from kblab.api.model.tasks import Task
from kblab.api.params import FLAG, TEXT, Rule, one_of, required
from kblab.api.routing import Call, Needs, route

_ONE = "/nodes/{node}/storage/{storage}"
_SEEING = ("Datastore.Audit", "Datastore.AllocateSpace")
_SEES = Needs("/storage/{storage}", *_SEEING)
_CONTENT = Rule(format=list_of(matching("|".join(CONTENT_TYPES), "invalid content type '{}'")))
_DOWNLOADS = {  # content -> its folder, and the endings that its files may have
    "iso": ("iso", r"iso|img"),
    "vztmpl": ("vztmpl", r"tar\.(?:gz|xz|zst)"),
    "import": ("import", r"qcow2|raw|vmdk|ova"),
}
_DOWNLOAD_SIZE = 400 << 20  # the backend does not say how much it fetched


def _storage(call: Call) -> Storage:
    return call.cluster.storage(call.params["node"], call.params["storage"])


def _everywhere(call: Call) -> list[Storage]:
    storages = call.cluster.storages_named(call.params["storage"])
    if not storages:
        raise failure(f"storage '{call.params['storage']}' does not exist")
    return storages


@route("GET", "/storage")
def list_definitions(call: Call) -> Any:
    definitions = call.cluster.storage_definitions()
    visible = (name for name in definitions if call.may(f"/storage/{name}", *_SEEING))
    return [definitions[name] | {"digest": digest_of(definitions)} for name in visible]


@route("GET", "/storage/{storage}", Needs("/storage/{storage}", "Datastore.Allocate"))
def read_definition(call: Call) -> Any:
    definitions = call.cluster.storage_definitions()
    return definitions[_everywhere(call)[0].name] | {"digest": digest_of(definitions)}


@route(
    "PUT",
    "/storage/{storage}",
    Needs("/storage", "Datastore.Allocate"),
    {"content": _CONTENT, "digest": DIGEST},
)
def update_definition(call: Call) -> Any:
    storages = _everywhere(call)
    require_digest(call.cluster.storage_definitions(), call.params.get("digest"))
    content = set(split_list(call.params.get("content", ""))) or storages[0].content
    if not storages[0].holds_files and (extra := content - {"images", "rootdir"}):
        raise failure(f"update storage failed: storage does not support content type '{min(extra)}'")
    for storage in storages:
        storage.content = content
    return {"storage": storages[0].name, "type": storages[0].type}


def _status(storage: Storage) -> dict[str, Any]:
    used = storage.used
    return {
        "type": storage.type,
        "content": storage.settings()["content"],
        "shared": int(storage.shared),
        "enabled": 1,
        "active": int(storage.online),
        "total": storage.size,
        "used": used,
        "avail": max(0, storage.size - used),
    }


@route("GET", "/nodes/{node}/storage", None, {"content": _CONTENT, "storage": STORAGE, "enabled": FLAG})
def list_storages(call: Call) -> Any:
    wanted_content = set(split_list(call.params.get("content", "")))
    entries = []
    for name in call.cluster.storage_definitions():
        here = call.node.storages.get(name)
        storage = here or call.cluster.storages_named(name)[0]
        if call.params.get("storage", name) != name or not call.may(f"/storage/{name}", *_SEEING):
            continue
        if (wanted_content and not wanted_content & storage.content) or (
            call.params.get("enabled") and not here
        ):
            continue
        elsewhere = {} if here else dict.fromkeys(("enabled", "active", "total", "used", "avail"), 0)
        entries.append({"storage": name} | _status(storage) | elsewhere)
    return entries


@route("GET", f"{_ONE}/status", _SEES)
def status(call: Call) -> Any:
    return _status(_storage(call))


@route("GET", f"{_ONE}/content", _SEES, {"content": _CONTENT, "vmid": VMID})
def list_content(call: Call) -> Any:
    storage = _storage(call)
    sees_all = call.may(f"/storage/{storage.name}", "Datastore.Allocate")
    return [
        {"volid": storage.volid(volume), "content": volume.content, "format": volume.format}
        | {"size": volume.size, "vmid": volume.vmid}
        for volume in storage.volumes.values()
        if volume.content in storage.content
        and call.params.get("content") in (None, volume.content)
        and call.params.get("vmid") in (None, volume.vmid)
        and (sees_all or volume.vmid is None or call.may(f"/vms/{volume.vmid}", "VM.Config.Disk"))
    ]


@route("DELETE", f"{_ONE}/content/{{volume}}", quorum=False)
def delete_volume(call: Call) -> str:
    storage = _storage(call)
    call.require(f"/storage/{storage.name}", "Datastore.Allocate")
    name = call.params["volume"].removeprefix(f"{storage.name}:")

    def work(task: Task) -> None:
        task.work(0)
        lifecycle.free_volume(call.cluster, task.node, storage, storage.find(name))

    return call.fork("imgdel", storage.name, work)


def _may_download(call: Call) -> None:
    call.require(f"/storage/{call.params['storage']}", "Datastore.AllocateTemplate")
    runs_cluster = call.may("/", "Sys.Audit") and call.may("/", "Sys.Modify")
    if not runs_cluster and not call.may(f"/nodes/{call.params['node']}", "Sys.AccessNetwork"):
        raise forbidden()


@route(
    "POST",
    f"{_ONE}/download-url",
    _may_download,
    {
        "content": required(one_of(*_DOWNLOADS)),
        "url": Rule(required=True, pattern=r"https?://.*"),
        "filename": Rule(required=True, max_length=255),
        "checksum": Rule(requires="checksum-algorithm"),
        "checksum-algorithm": replace(
            one_of("md5", "sha1", "sha224", "sha256", "sha384", "sha512"), requires="checksum"
        ),
        "compression": TEXT,
        "verify-certificates": FLAG,
    },
    quorum=False,
)
def download(call: Call) -> str:
    storage, content = _storage(call), call.params["content"]
    if not storage.holds_files:
        raise failure(f"can't upload to storage type '{storage.type}', not a file based storage!")
    if content not in storage.content:
        raise failure(f"storage '{storage.name}' is not configured for content-type '{content}'")
    folder, endings = _DOWNLOADS[content]
    filename = re.sub(r"[^a-zA-Z0-9_.-]", "_", re.split(r"[/\\]", call.params["filename"])[-1])
    ending = re.fullmatch(rf".+\.({endings})", filename)
    if not ending:
        raise bad_parameter("filename", "invalid filename or wrong extension")
    if "compression" in call.params and content != "iso":
        raise failure(f"decompression not supported for {content}")
    volume = Volume(f"{folder}/{filename}", content, ending[1], _DOWNLOAD_SIZE, written=_DOWNLOAD_SIZE)
    volume.backed, volume.url = True, call.params["url"]
    return call.fork("download", filename, lambda task: _fetch(call, task, storage, volume))


def _fetch(call: Call, task: Task, storage: Storage, wanted: Volume) -> None:
    expected = call.params.get("checksum", "").lower()
    algorithm = call.params.get("checksum-algorithm", "sha256")
    existing = storage.volumes.get(wanted.name)
    if existing and not expected:
        raise failure(f"refusing to override existing file '{storage.volid(wanted)}'")
    volume = existing or wanted
    task.work(0 if existing else call.cluster.timing.download)
    if algorithm not in volume.checksums:
        with call.cluster.machines() as backend:
            volume.checksums[algorithm] = backend.download(
                volume.url, storage.volid(volume), algorithm
            ).lower()
    if expected and volume.checksums[algorithm] != expected:
        if not existing:
            lifecycle.free_volume(call.cluster, task.node, storage, volume)
        raise failure(f"checksum mismatch: got '{volume.checksums[algorithm]}' != expect '{expected}'")
    storage.volumes[volume.name] = volume
