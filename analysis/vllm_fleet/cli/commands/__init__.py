"""One module a command. Each defines `command` and imports the heavy stages inside it, so --help stays quick."""
