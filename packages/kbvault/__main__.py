import sys

from kbvault.cli import main

sys.exit(main())
