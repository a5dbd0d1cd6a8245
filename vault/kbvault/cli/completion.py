"""Shell completion, written out from the parser so that the two cannot disagree."""

import argparse

from kbvault.cli import DONE
from kbvault.cli.parser import build_parser

_BASH = """\
_kb() {{
    local words current=${{COMP_WORDS[COMP_CWORD]}}
    if ((COMP_CWORD == 1)); then
        words="{commands}"
    else
        case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD-1]}}" in
{cases}
        esac
    fi
    COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _kb kb"""


def run(options: argparse.Namespace) -> int:
    commands = build_parser()[1]
    if options.shell == "zsh":
        print("autoload -U +X bashcompinit && bashcompinit")
    print(_fish(commands) if options.shell == "fish" else _bash(commands))
    return DONE


def _bash(commands: dict[str, argparse.ArgumentParser]) -> str:
    cases = []
    for name, command in commands.items():
        for action in command._actions:
            if action.choices:
                after = action.option_strings[-1] if action.option_strings else name
                cases.append(f'"{name} {after}") words="{" ".join(action.choices)}" ;;')
        flags = " ".join(action.option_strings[-1] for action in command._actions if action.option_strings)
        cases.append(f'"{name} "*) [[ $current == -* ]] && words="{flags}" ;;')
    return _BASH.format(commands=" ".join(commands), cases="\n".join(" " * 12 + case for case in cases))


def _fish(commands: dict[str, argparse.ArgumentParser]) -> str:
    lines = [f"complete -c kb -f -n __fish_use_subcommand -a '{' '.join(commands)}'"]
    for name, command in commands.items():
        for action in command._actions:
            flag = f" -l {action.option_strings[-1][2:]}" if action.option_strings else ""
            choices = f" -x -a '{' '.join(action.choices)}'" if action.choices else ""
            if flag or choices:
                lines.append(f"complete -c kb -n '__fish_seen_subcommand_from {name}'{flag}{choices}")
    return "\n".join(lines)
