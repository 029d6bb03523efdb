"""The command line: the only part of matmill that talks to the terminal."""
