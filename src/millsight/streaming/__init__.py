"""The running line. Data flows one way: workers, supervisor, coil tracker, result writer."""
