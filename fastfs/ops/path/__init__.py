"""Ridge systems solved for many penalties at once."""
