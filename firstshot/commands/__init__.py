"""The commands. Each imports what it needs when it is called, so that `--help` and `score` stay quick."""
