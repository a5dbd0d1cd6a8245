# A scribe: once a week, an agent works through what the keeper has listed in _workspace/review.md.
# Merge this into a workspace of your fleet file. The scribe is an agent of its own, so its week can be undone:
#   kbfleet vault log acme --agent scribe --since 7d
#   kbfleet vault revert acme --agent scribe --since 7d
workspaces:
  acme:
    services: [anthropic]
    agents:
      scribe:
        program: claude-code
        instructions: |
          You look after the vault, and do no other work. Change notes only through the vault's tools.
          Keep every fact that may still be true, and who found it. When in doubt, leave a note as it is.
    schedules:
      review:
        calendar: weekly
        agent: scribe
        budget: 2000000
        prompt: |
          Work through _workspace/review.md.
          - Notes with one signature: bring their facts into the best one, which then `supersedes` the others.
          - A disputed fix: read the objections. Correct it, or say where it holds with `applies_to`.
          - An error with no note: write an issue for it. Add a fix only if you have seen it work.
          Answer with one line for each note that you changed, and one for each item that you left.
