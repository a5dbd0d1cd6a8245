---
# runuser spares the target sudo and ACL tools. env -i keeps root's variables from moving the user's files.
- name: Register the vault server with the agent programs
  vars:
    __kb_mcp_clients_argv:
      - [runuser, --user, "{{ kb_mcp_clients_user }}", --]
      - [env, -i, "PATH=/usr/local/bin:/usr/bin:/bin", LANG=C.UTF-8]
      - ["{{ kb_mcp_clients_command }}", connect, --only, --json, "--vault={{ kb_mcp_clients_vault }}"]
      - "{{ '--unattended' if kb_mcp_clients_unattended | bool else '--no-unattended' }}"
      - "{{ ['--check'] if ansible_check_mode else [] }}"
      - "{{ kb_mcp_clients_names }}"
    # A check of a fresh machine finds neither the user nor kb, which earlier roles would have made.
    __kb_mcp_clients_fresh: >-
      {{ ansible_check_mode and (__kb_mcp_clients_result.rc == 127
         or __kb_mcp_clients_result.stderr is match('runuser: user .* does not exist')) }}
  ansible.builtin.command:
    argv: "{{ __kb_mcp_clients_argv | flatten }}"
    chdir: /
    expand_argument_vars: false
  environment:
    LC_ALL: C.UTF-8
  register: __kb_mcp_clients_result
  check_mode: false
  changed_when: >-
    __kb_mcp_clients_fresh
    or (__kb_mcp_clients_result.rc in [0, 3] and (__kb_mcp_clients_result.stdout | from_json).changed)
  failed_when: __kb_mcp_clients_result.rc not in [0, 3] and not __kb_mcp_clients_fresh
