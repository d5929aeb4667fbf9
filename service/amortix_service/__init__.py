"""The Amortix server and command line."""
