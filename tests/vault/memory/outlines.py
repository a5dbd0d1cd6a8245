"""Notes written from a tree of tasks, so that the fate of each line is known without parsing it."""

from dataclasses import dataclass, field

OPEN_MARKS = ("[ ] @", "[/] @", "⬜ @", "⬜\ufe0f\u00a0@", "🔄 @", "⏸ @", "⏸\ufe0f @", "**🔄 @**", "@ ⬜")
CHECKMARKS = ("✅ @", "✅\ufe0f @", "**✅ @**")
TICKS = ("[x] @", "[X] @")
LOOKALIKES = ("~~old~~ → @", "done: @", "Terminé\u00a0: @", "@ (superseded)", "@ — remplacé par B")
BULLETS = ("- ", "* ", "+ ", "1. ", "-\t")
DETAILS = (
    ["la suite de @"],
    ["> @"],
    ["> [!note]", "> - [x] @"],
    ["```sh", "# @", "", "- [ ] @", "```"],
    ["~~~", "- [x] @", "~~~"],
    ["%% @ %%"],
    ["%%", "- [x] @", "%%"],
    ["<!--", "- ✅ @", "-->"],
)
OPEN_DETAILS = (["> - [ ] @"], ["> [!todo]", "> ⬜ @"])


@dataclass
class Task:
    """An outermost task, or text between tasks. Its first token is that of its first line."""

    groups: tuple[str, ...]
    tokens: list[str] = field(default_factory=list)
    open_tokens: list[str] = field(default_factory=list)
    is_finished: bool = False
    is_clear: bool = True


class Outline:
    def __init__(self, random, *, is_project):
        self._random, self._is_project = random, is_project
        self._lines, self._count, self._step = ["# Title"], 0, ""
        self.tasks = []
        self._write_group((), 2)
        self.text = random.choice(["", "\ufeff"]) + random.choice(["\n", "\r\n"]).join([*self._lines, ""])

    def _write_group(self, groups, depth):
        random = self._random
        for _ in range(random.randint(0, 5)):
            task = self._begin(groups)
            if random.random() < 0.2:
                self._lines.append("")
                self._write(task, "", random.choice([["Texte @"], ["%%", "- [x] @", "", "## ✅ @", "%%"]]))
                self._lines.append("")
            else:
                self._write_outermost(task)
        for _ in range(random.randint(1, 3) if depth < 4 else 0):
            task = self._begin(groups)
            if random.random() < 0.4:
                self._write(task, "#" * depth + " ", ["Équipe @"])
                self._write_group((*groups, task.tokens[0]), depth + 1)
            else:
                self._write_heading(task, depth)

    def _begin(self, groups):
        self.tasks.append(Task(groups))
        return self.tasks[-1]

    def _write_outermost(self, task):
        random = self._random
        is_bare = random.random() < 0.3
        # Outside a list, Markdown has no fence that is indented by four.
        self._step = random.choice(["  "] if is_bare else ["  ", "   ", "    ", "\t"])
        marks = [*OPEN_MARKS[2:], *CHECKMARKS] if is_bare else self._bullet_marks()
        mark = random.choice(marks)
        task.is_finished = self._finishes(mark)
        self._write_line(task, "" if is_bare else random.choice(BULLETS), mark)
        if mark != "~~@~~":
            self._write_beneath(task, 1)
            if (chance := random.random()) < 0.15:
                self._write(task, "", ["```", "@", "```"])
            elif chance < 0.3:
                self._write(task, "", ["wrapped at the margin @"])
                task.is_clear = False
        # Bullets right under a bare task would be its steps.
        self._lines += [""] * (is_bare or random.random() < 0.3)

    def _write_heading(self, task, depth):
        random = self._random
        # In a project, a heading with ✅ only groups what is beneath it.
        mark = random.choice([*OPEN_MARKS, *TICKS * 4, *(() if self._is_project else CHECKMARKS * 2)])
        task.is_finished = self._finishes(mark)
        self._write_line(task, "#" * depth + " ", mark)
        self._write(task, "", random.choice([[], ["Avant @.", ""], ["```", "## @", "```"]]))
        for _ in range(random.randint(0, 2)):
            self._write_line(task, "- ", random.choice(self._bullet_marks()))
        if random.random() < 0.3:
            self._write_line(task, "#" * (depth + 1) + " ", random.choice(["@", "✅ @", "⬜ @"]))
        self._lines += random.choice([[], [""], ["", "---", ""]])

    def _write_beneath(self, task, depth):
        random, indent = self._random, self._step * depth
        for _ in range(random.choice([0, 0, 1, 2]) if depth < 3 else 0):
            if (chance := random.random()) < 0.5:
                self._write_line(task, indent + "- ", random.choice(self._bullet_marks()))
                self._write_beneath(task, depth + 1)
            elif chance < 0.6:
                self._write_line(task, indent, random.choice(["⬜ @", "✅ @"]))
            elif chance < 0.65:
                self._write(task, indent, random.choice(OPEN_DETAILS))
                task.open_tokens.append(task.tokens[-1])
            else:
                self._write(task, indent, random.choice(DETAILS))

    def _bullet_marks(self):
        return [*OPEN_MARKS, *TICKS * 5, *CHECKMARKS, *LOOKALIKES, "@", "@ ✅", "[-] @", "~~@~~"]

    def _finishes(self, mark):
        return mark in (*TICKS, *(("[-] @", "~~@~~") if self._is_project else (*CHECKMARKS, "@ ✅")))

    def _write_line(self, task, prefix, mark):
        self._write(task, prefix, [mark])
        if mark in OPEN_MARKS:
            task.open_tokens.append(task.tokens[-1])

    def _write(self, task, prefix, lines):
        for line in lines:
            if "@" in line:
                self._count += 1
                task.tokens.append(f"tok{self._count}k")
            self._lines.append(prefix + line.replace("@", f"tok{self._count}k") if line else "")
