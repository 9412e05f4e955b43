"""Each module here is a `halay._framework.Framework`, and imports the framework of its name."""
