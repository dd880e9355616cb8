"""`python -m pytest_skillopt` is the `skillopt` command."""

from pytest_skillopt._cli.main import main

raise SystemExit(main())
