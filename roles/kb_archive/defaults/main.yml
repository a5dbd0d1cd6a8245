---
kb_archive_unit: ""
kb_archive_trial_arguments: []
