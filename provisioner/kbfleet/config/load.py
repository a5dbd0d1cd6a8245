"""Reading a fleet file into its model, or into the list of all that is wrong with it."""

import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from kbfleet.config.crosschecks import crosscheck
from kbfleet.config.document import FleetDocument, walk
from kbfleet.config.encoding import plain_text
from kbfleet.config.file import check_size
from kbfleet.config.literal_keys import key_problems
from kbfleet.config.messages import explain
from kbfleet.config.problems import FileProblem, Unreadable, report
from kbfleet.config.schema import FORMAT_VERSION, FleetConfig
from kbfleet.config.secrets import hide_secrets, secret_values
from kbfleet.config.values import PLACEHOLDER


def parse_fleet(text: str, path: Path) -> FleetConfig:
    """Parse and check a fleet file.

    `path` names the file in messages, and its folder is where relative paths start.
    Raises FleetFileError, with every problem.
    """
    check_size(len(text), path)
    text, secrets = hide_secrets(plain_text(text))
    try:
        document = FleetDocument(text)
        _check_format(document)
    except Unreadable as error:
        raise report(path, [*secrets, *error.problems]) from None

    problems = [*document.problems, *crosscheck(document)]
    try:
        config = FleetConfig.model_validate(document.data, context={"folder": path.absolute().parent})
    except ValidationError as error:
        problems += explain(error, document)

    # These say all there is to say of their line, and another message might quote a secret.
    decisive = {
        problem.line: problem for problem in [*_placeholders(document), *secret_values(document), *secrets]
    }
    if problems or decisive:
        raise report(
            path, [*decisive.values(), *(problem for problem in problems if problem.line not in decisive)]
        )
    config._literal_keys = key_problems(document, text)
    return config


def _check_format(document: FleetDocument) -> None:
    if not isinstance(document.data, dict):
        raise Unreadable(
            document.problem((), "There are no settings here. `kbfleet init` writes a fleet file.")
        )
    version = re.fullmatch(r"([0-9]{1,9})(\.[0-9]+)?", str(document.data.get("version")))
    if version and int(version[1]) > FORMAT_VERSION:
        message = (
            f"This file has format {version[1]}, and this kbfleet reads {FORMAT_VERSION}. Upgrade kbfleet."
        )
        raise Unreadable(document.problem(("version",), message))


def _placeholders(document: FleetDocument) -> Iterator[FileProblem]:
    for keys, value in walk(document.data):
        if PLACEHOLDER in (value, keys[-1]):
            setting = tuple(key for key in keys if key != PLACEHOLDER)
            yield FileProblem(document.line_of(keys), f"Replace {PLACEHOLDER} with your own value.", setting)
