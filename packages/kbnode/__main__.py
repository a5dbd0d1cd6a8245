import sys

from kbnode.cli import main

sys.exit(main())
