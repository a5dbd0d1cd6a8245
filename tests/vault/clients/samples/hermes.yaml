# Réglages de l'équipe
display:
    compact:   yes   # small screen
toolsets:
- hermes-cli

mcp_servers:
    weather:
        command: '/bin/false'
        enabled: false
        args:
        - --city=Orléans   # home

# Keep this last.
timezone: "Europe/Paris"
