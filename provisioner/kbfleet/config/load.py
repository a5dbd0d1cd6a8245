"""Reading a fleet file into its model, or into the list of all that is wrong with it."""

from pathlib import Path

from pydantic import ValidationError

from kbfleet.config.document import Document
from kbfleet.config.faults import Unreadable, report
from kbfleet.config.model import FleetConfig
from kbfleet.config.storage import plain_text, read_fleet_text

__all__ = ["parse_fleet", "read_fleet_text"]


def parse_fleet(text: str, path: Path) -> FleetConfig:
    try:
        document = Document(plain_text(text))
    except Unreadable as error:
        raise report(path, error.faults) from None
    try:
        return FleetConfig.model_validate(document.data, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise report(path, [document.fault(item["loc"], item["msg"]) for item in error.errors()]) from None
