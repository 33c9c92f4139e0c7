"""The handshake with a PLC, by HTTP, MQTT and OPC UA."""
