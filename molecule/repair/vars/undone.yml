---
undone_on_agent:
  - /etc/kbvault/settings.json  # not its folder, which also holds what apply writes for the task worker
  - /etc/systemd/system/kbvault.service
  - /etc/cloud/cloud.cfg.d/90-kbfleet.cfg
  - /home/agent/.claude.json
undone_on_host:
  - /etc/nfs.conf.d/kbfleet.conf
  - /etc/sysctl.d/90-kbfleet-nfs-delegations.conf
  - /etc/systemd/system/nfs-server.service.d/before-guests.conf
undone_files: "{{ undone_on_agent if 'agents' in group_names else undone_on_host }}"
