"""One file for each command. Training needs nothing from here."""
