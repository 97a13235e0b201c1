"""The entry point of `python -m vmtop`."""

from vmtop.cli.main import main

raise SystemExit(main())
