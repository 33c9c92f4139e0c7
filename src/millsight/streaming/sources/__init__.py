"""Frame sources: files, cameras, arrays and the simulator."""
