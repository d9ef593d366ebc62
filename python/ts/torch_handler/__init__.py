"""The built-in handlers. A module's name here is a handler name, served by its one class."""
