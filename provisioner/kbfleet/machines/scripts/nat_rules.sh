# Prints the rules that can do NAT. A node has either tool, or both.
iptables-save -t nat || true
iptables-save -t raw || true
nft --terse list ruleset || true
