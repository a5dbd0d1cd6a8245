---
- name: Look for a Squid of the operator's
  ansible.builtin.stat:
    path: /usr/sbin/squid
    get_checksum: false
  register: __kb_proxy_squid

# Debian starts it on every address as soon as it is installed.
- name: Keep Debian's own instance from starting
  ansible.builtin.file:
    src: /dev/null
    dest: /etc/systemd/system/squid.service
    state: link
    follow: false
  when: not __kb_proxy_squid.stat.exists

- name: Install Squid
  ansible.builtin.include_role:
    name: kb_debian_packages
  vars:
    kb_debian_packages_names: [squid]
  when: not __kb_proxy_squid.stat.exists

- name: Install the unit of the private instances
  ansible.builtin.copy:
    src: kb-proxy@.service
    dest: /etc/systemd/system/kb-proxy@.service
    owner: root
    group: root
    mode: "0644"
  notify: Restart the running proxies
