"""What an agent program would run or grant if it loaded a `SKILL.md`."""

import json
import re

from kbvault.markdown.content_rules import Finding
from kbvault.markdown.frontmatter import parse_frontmatter

_COMMAND = re.compile(r"```!.*?(?:```|\Z)|(?<![\w$])!`[^`]++`", re.DOTALL)
_POWERS = r"(?:hooks|allowed[-_]?tools|command[-_]?(?:dispatch|tool))"
_POWER_AS_JSON = re.compile(rf'"{_POWERS}":', re.IGNORECASE)
_POWER_AS_TYPED = re.compile(rf"""{_POWERS}["']?\s*:|\\""", re.IGNORECASE)  # an escape could spell one
_INLINE = (
    "an inline command, which agent programs run when they load a skill",
    "Drop the ! before the backtick.",
)
_GRANT = "hooks or tool grants, which agent programs obey in a skill", "Keep only name and description."


def skill_code(text: str) -> list[Finding]:
    findings = [Finding(*_INLINE, command) for command in _COMMAND.findall(text)]
    frontmatter = parse_frontmatter(text)
    entries = (json.dumps({name: value}) for name, value in frontmatter.properties.items())
    findings += [Finding(*_GRANT, entry) for entry in entries if _POWER_AS_JSON.search(entry)]
    if not frontmatter.properties and text.lstrip().startswith("---"):
        # Those programs forgive frontmatter that we cannot read.
        block = text[: frontmatter.end] or text.lstrip()[3:].partition("\n---")[0]
        if _POWER_AS_TYPED.search(block):
            findings.append(Finding(*_GRANT, block))
    return findings
