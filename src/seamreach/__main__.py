"""`python -m seamreach` is the `seamreach` command."""

from seamreach.cli import main

main()
