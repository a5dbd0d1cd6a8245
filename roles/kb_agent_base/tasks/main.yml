---
- name: Install the guest agent, the NFS client and git
  ansible.builtin.include_role:
    name: kb_debian_packages
  vars:
    kb_debian_packages_names: "{{ ['qemu-guest-agent', 'nfs-common'] + (['git'] if kb_agent_base_git else []) }}"

# udev starts it at boot, but not when it has just been installed.
- name: Run the guest agent
  ansible.builtin.systemd_service:
    name: qemu-guest-agent
    state: started
  when: not (ansible_check_mode and 'qemu-guest-agent' in kb_debian_packages_missing)

- name: Make the agent's account
  ansible.builtin.user:
    name: "{{ kb_agent_base_user }}"
    shell: /bin/bash

- name: Keep host keys across cloud-init changes
  ansible.builtin.copy:
    src: 90-kbfleet.cfg
    dest: /etc/cloud/cloud.cfg.d/90-kbfleet.cfg
    owner: root
    group: root
    mode: "0644"
