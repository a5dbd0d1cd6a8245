---
argument_specs:
  main:
    short_description: Install the embedding model of hybrid search, fetched by the controller
    description: >-
      Run kb_package and kb_mcp_server first. kbfleet must be installed, with its `hybrid` extra, in the Python
      that runs Ansible.
    options:
      kb_search_model_name:
        description: OWNER/NAME[@REVISION] on the Hugging Face hub, or a folder's absolute path on the controller.
        type: str
        required: true
