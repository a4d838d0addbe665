import sys

from mlwatch.cli import main

sys.exit(main())
