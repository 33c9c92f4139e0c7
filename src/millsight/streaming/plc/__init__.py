"""Inputs from the line's PLC: speed, stop, weld and coil ids, over OPC UA or MQTT."""
