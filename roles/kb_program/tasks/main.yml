---
- name: Install the packages
  ansible.builtin.include_role:
    name: kb_debian_packages
  vars:
    kb_debian_packages_names: "{{ kb_program_packages }}"
    kb_debian_packages_cache: /var/cache/kbfleet/apt
  when: kb_program_packages | length > 0

# One at a time, since the packages of two workspaces may conflict.
- name: Download the packages that only some clones will install  # noqa: command-instead-of-module
  ansible.builtin.shell:
    cmd: |
      mkdir -p /var/cache/kbfleet/apt/partial
      apt-get update -qq -o Acquire::Languages=none
      for name in {{ kb_program_cached_packages | map('quote') | join(' ') }}; do
        apt-get install -qq --download-only --no-install-recommends -o DPkg::Lock::Timeout=300 \
          -o Dir::Cache::archives=/var/cache/kbfleet/apt "$name" || exit
      done
    creates: /var/cache/kbfleet/apt/*.deb
  when: kb_program_cached_packages | length > 0

- name: Install the programs
  ansible.builtin.include_role:
    name: kb_addon
  loop: "{{ kb_program_names }}"
  loop_control:
    loop_var: kb_addon_name  # noqa: loop-var-prefix[wrong]
