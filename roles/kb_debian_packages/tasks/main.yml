---
- name: Ask which packages are installed
  ansible.builtin.command:
    argv: "{{ __kb_debian_packages_query + kb_debian_packages_names }}"
  vars:
    __kb_debian_packages_query: [dpkg-query, --show, "--showformat=${Package} ${db:Status-Status}\n"]
  register: __kb_debian_packages_found
  changed_when: false
  failed_when: __kb_debian_packages_found.rc > 1
  check_mode: false

- name: Note which are missing
  ansible.builtin.set_fact:
    kb_debian_packages_missing: >-
      {{ kb_debian_packages_names | reject('in', __kb_debian_packages_found.stdout_lines
         | select('search', ' installed$') | map('split') | map('first') | list) | list }}

# The apt module gives up when any repository fails, and Proxmox's enterprise one does with no
# subscription. The install still fails if a package is really out of reach.
# apt's timers may hold the lock on the package lists, and apt waits only for dpkg's.
- name: Install the missing packages  # noqa: command-instead-of-module
  ansible.builtin.shell:
    cmd: |
      install() {
        apt-get install -qq --no-install-recommends --no-remove -o DPkg::Lock::Timeout=20 "$@" \
          -o Dpkg::Options::=--force-confold {{ kb_debian_packages_missing | map('quote') | join(' ') }}
      }
      cache={{ kb_debian_packages_cache | quote }}
      if [ -d "$cache" ] && install --no-download -o Dir::Cache::archives="$cache"; then exit; fi
      apt-get update -qq -o Acquire::Languages=none
      install
  environment:
    DEBIAN_FRONTEND: noninteractive
    LC_ALL: C.UTF-8
  register: __kb_debian_packages_install
  until: >-
    __kb_debian_packages_install is succeeded
    or 'Could not get lock' not in __kb_debian_packages_install.stderr | default('')
  retries: 60
  delay: 5
  when: kb_debian_packages_missing | length > 0 and not ansible_check_mode
  changed_when: true

- name: Report the packages that would be installed
  ansible.builtin.debug:
    var: kb_debian_packages_missing
  when: kb_debian_packages_missing | length > 0 and ansible_check_mode
  changed_when: true
