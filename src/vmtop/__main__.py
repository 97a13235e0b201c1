from vmtop.cli.main import main

raise SystemExit(main())
