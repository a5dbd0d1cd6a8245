"""The lab's /etc/pve as a dictionary, for tests that set it up or search it."""

from collections.abc import MutableMapping
from pathlib import PurePosixPath

from kblab.api.model.files import MOUNT, File


class StoredTexts(MutableMapping):
    """Each file's current text, by path. It makes folders as needed, and asks for no quorum."""

    def __init__(self, api_server):
        self._model = api_server._cluster

    def __getitem__(self, path):
        if (data := self._model.files[path].data) is None:
            raise KeyError(path)
        return data.decode()

    def __setitem__(self, path, text):
        for folder in PurePosixPath(path).relative_to(MOUNT).parents[:-1]:
            self._model.files.setdefault(f"{MOUNT}/{folder}", File())
        self._model.files[path] = File(text.encode())

    def __delitem__(self, path):
        del self._model.files[path]

    def __iter__(self):
        return iter(self._texts())

    def __len__(self):
        return len(self._texts())

    def __repr__(self):
        return repr(self._texts())

    def items(self):
        return self._texts().items()

    def _texts(self):
        files = self._model.files.copy()  # other threads write meanwhile
        return {path: file.data.decode() for path, file in files.items() if file.data is not None}
