---
- name: Set up the vault hosts
  hosts: vault_hosts
  gather_facts: false
  force_handlers: true
  roles:
    - role: kb_vault_host
    - role: kb_package
      vars:
        kb_package_with_server: false
    - role: kb_keeper
  tasks:
    # It keeps a workspace's results after its last program has gone, and must follow each upgrade.
    - name: Look for the task service
      ansible.builtin.stat:
        path: /etc/systemd/system/kb-tasks@.service
        get_checksum: false
      register: __kbfleet_task_service

    - name: Install the gateway, the proxy and the task service, if a workspace uses them
      ansible.builtin.include_role:
        name: kb_{{ kbfleet_service }}
      loop: >-
        {{ (kbfleet_node_services | default([]) + (['tasks'] if __kbfleet_task_service.stat.exists else [])) | unique }}
      loop_control:
        loop_var: kbfleet_service

    - name: Gather facts for the operator's roles
      ansible.builtin.setup:
      when: kbfleet_node_roles | default([]) | length > 0

    - name: Run the operator's roles for this node
      ansible.builtin.include_role:
        name: "{{ kbfleet_role }}"
      loop: "{{ kbfleet_node_roles | default([]) }}"
      loop_control:
        loop_var: kbfleet_role
  post_tasks:
    # Apply records the roles as run only if the play came this far.
    - name: Reach the end of the playbook
      ansible.builtin.debug:
        msg: Every role has run.

- name: Set up the agents
  hosts: agents
  gather_facts: false
  force_handlers: true
  # A clone of a current template has everything tagged `kbfleet_template`, and skips it.
  roles:
    - role: kb_agent_base
      tags: [kbfleet_template]
    - role: kb_package
      vars:
        kb_package_with_keeper: false
      tags: [kbfleet_template]
    - role: kb_mcp_server
      tags: [kbfleet_template]
    - role: kb_mcp_clients
  tasks:
    - name: Install the model of a workspace with hybrid search
      ansible.builtin.include_role:
        name: kb_search_model
      when: kb_search_model_name | default("") | length > 0

    - name: Install the agent's program and packages
      ansible.builtin.include_role:
        name: kb_program
      when: >-
        (kb_program_names | default([]) + kb_program_packages | default([])
         + kb_program_cached_packages | default([])) | length > 0

    - name: Gather facts for the operator's roles
      ansible.builtin.setup:
      when: (kbfleet_template_roles + kbfleet_agent_roles) | length > 0

    - name: Run the operator's roles for the template
      ansible.builtin.include_role:
        name: "{{ kbfleet_role }}"
      loop: "{{ kbfleet_template_roles }}"
      loop_control:
        loop_var: kbfleet_role
      tags: [kbfleet_template]

    - name: Run the operator's roles for this agent
      ansible.builtin.include_role:
        name: "{{ kbfleet_role }}"
      loop: "{{ kbfleet_agent_roles }}"
      loop_control:
        loop_var: kbfleet_role
  post_tasks:
    # Apply records the roles as run only if the play came this far.
    - name: Reach the end of the playbook
      ansible.builtin.debug:
        msg: Every role has run.
