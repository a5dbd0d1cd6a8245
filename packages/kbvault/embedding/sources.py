"""Where a model's published files come from: a folder, or the Hugging Face hub."""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kbvault.embedding.model_card import TOKENIZER, is_folder_name
from kbvault.errors import BadRequest, Unavailable

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(@\w[\w.-]{0,95})?", re.ASCII)

Source = Callable[[str], Path | None]  # from a file's name to the file, if the model has it


def name_problem(name: str) -> str:
    if is_folder_name(name) or _HUB_NAME.fullmatch(name):
        return ""
    return (
        f"{name[:100]!r} does not name a model. Give OWNER/NAME or OWNER/NAME@REVISION for one on the "
        "Hugging Face hub, or a folder's path that starts with ./, / or ~."
    )


def source_of(name: str) -> Source:
    if problem := name_problem(name):
        raise BadRequest(problem)
    if not is_folder_name(name):
        return _Hub(name).file
    if not Path(name).is_dir():
        raise BadRequest(f"There is no folder {name}. Give the folder that holds the model's tokenizer.json.")
    return partial(_local_file, Path(name))


def _local_file(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None


def _status(error: BaseException | None) -> object:
    return getattr(getattr(error, "response", None), "status_code", None)


class _Hub:
    def __init__(self, name: str) -> None:
        self._repository, _, revision = name.partition("@")
        self._revision = revision or None

    def file(self, file: str) -> Path | None:
        from huggingface_hub import constants, errors, hf_hub_download

        constants.HF_HUB_DISABLE_TELEMETRY = True
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            return Path(hf_hub_download(self._repository, file, revision=self._revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # its HTTP client's errors have no common root with its own
            # A mirror may not say what is missing. The tokenizer is asked for first, so the model exists.
            if file != TOKENIZER and 404 in (_status(error), _status(error.__cause__)):
                return None
            reason = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
            raise Unavailable(
                f"Could not fetch {file} of {self._repository} from the model hub: {reason}. "
                "Check the name and the network. HF_ENDPOINT names a mirror; a folder's path works offline."
            ) from None
