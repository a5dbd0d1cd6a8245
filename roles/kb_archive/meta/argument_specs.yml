---
argument_specs:
  main:
    short_description: Install an archive that the controller packs
    description: Sets the fact kb_archive_release. kbfleet must be installed in the Python that runs Ansible.
    options:
      kb_archive_kind:
        description: What the controller packs.
        type: str
        choices: [package, addon, model]
        required: true
      kb_archive_name:
        description: For a package, `node`, `guest` or `both`. Otherwise the name of the add-on or of the model.
        type: str
        required: true
      kb_archive_home:
        description: The folder that holds its releases, and the link `current`.
        type: str
        required: true
      kb_archive_unit:
        description: A systemd unit to restart once a new release is current, if it is running.
        type: str
        default: ""
      kb_archive_trial_arguments:
        description: Arguments for the archive's trial, which must succeed before it becomes current.
        type: list
        elements: str
        default: []
