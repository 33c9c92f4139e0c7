"""Reading and inspecting each camera's frames, in a process or a thread of its own."""
