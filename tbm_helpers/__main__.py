from tbm_helpers.run.cli import main

raise SystemExit(main())
