from tbm_helpers.cli import main

raise SystemExit(main())
