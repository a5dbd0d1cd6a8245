"""Shell completion, written out from the parser so that the two cannot disagree."""

import argparse
from importlib import import_module

from kbvault.api import CLIENT_NAMES
from kbvault.cli import DELEGATED, DONE
from kbvault.cli.parser import build_parser

_BASH = """\
_kb() {{
    local words current=${{COMP_WORDS[COMP_CWORD]}}
    if ((COMP_CWORD == 1)); then
        words="{commands}"
    else
        case "${{COMP_WORDS[*]:1:$((COMP_CWORD - 1))}} " in
{cases}
        esac
    fi
    COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _kb kb"""


def run(options: argparse.Namespace) -> int:
    commands = build_parser()[1]
    commands |= {name: import_module(module).build_parser() for name, (module, _) in DELEGATED.items()}
    if options.shell == "zsh":
        print("autoload -U +X bashcompinit && bashcompinit")
    print(_fish(commands) if options.shell == "fish" else _bash(commands))
    return DONE


def _with_subcommands(commands: dict[str, argparse.ArgumentParser]) -> dict[str, argparse.ArgumentParser]:
    """Add `meaning on` and the like, each before its parent."""
    found: dict[str, argparse.ArgumentParser] = {}
    for name, command in commands.items():
        for action in command._actions:
            if isinstance(action.choices, dict):
                found |= {f"{name} {inner}": parser for inner, parser in action.choices.items()}
        found[name] = command
    return found


def _choices(action: argparse.Action) -> str:
    # `kb connect` checks its clients' names itself, to accept any letter case.
    return " ".join(CLIENT_NAMES if action.dest == "clients" else action.choices or ())


def _flags(action: argparse.Action) -> list[str]:
    return [flag for flag in action.option_strings if flag.startswith("--")]


def _bash(commands: dict[str, argparse.ArgumentParser]) -> str:
    cases = []
    for name, command in _with_subcommands(commands).items():
        positional = ""
        for action in command._actions:
            if not action.option_strings:
                positional += _choices(action)
            elif action.nargs != 0:
                cases.append(f'"{name} "*"{_flags(action)[0]} ") words="{_choices(action)}" ;;')
        flags = " ".join(flag for action in command._actions for flag in _flags(action))
        cases.append(f'"{name} "*) [[ $current == -* ]] && words="{flags}" || words="{positional}" ;;')
    return _BASH.format(commands=" ".join(commands), cases="\n".join(" " * 12 + case for case in cases))


def _fish(commands: dict[str, argparse.ArgumentParser]) -> str:
    lines = [f"complete -c kb -f -n __fish_use_subcommand -a '{' '.join(commands)}'"]
    for name, command in _with_subcommands(commands).items():
        condition = "; and ".join(f"__fish_seen_subcommand_from {word}" for word in name.split())
        for action in command._actions:
            flags = "".join(f" -l {flag[2:]}" for flag in _flags(action))
            choices = f" -x -a '{_choices(action)}'" if _choices(action) else ""
            if flags or choices:
                lines.append(f"complete -c kb -n '{condition}'{flags}{choices}")
    return "\n".join(lines)
