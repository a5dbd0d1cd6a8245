import sys

from kbguest.cli import main

sys.exit(main())
