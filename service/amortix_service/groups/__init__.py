"""Groups of data sets, over HTTP and from a file."""
