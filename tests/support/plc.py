"""A PLC on loopback: an OPC UA server, or a client that publishes to a broker."""

import asyncio
import logging
import threading
from contextlib import contextmanager

from support.servers import HOST, find_free_port

NODES = {name: f"ns=2;s={name}" for name in ("speed", "stop", "weld", "coil")}


class OpcUaPlc:
    """Serves `NODES`. With `credentials`, it requires encryption and their password."""

    def __init__(self, credentials=None):
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)
        self.url = f"opc.tcp://{HOST}:{find_free_port()}/"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._create_server(credentials))

    async def _create_server(self, credentials):
        from asyncua import Server

        from millsight.streaming.publishers.opcua_security import configure_security

        self._server = Server()
        await self._server.init()
        self._server.set_endpoint(self.url)
        await configure_security(self._server, HOST, credentials)
        await self._server.register_namespace("urn:plc")
        for name, value in {"speed": 0.0, "stop": False, "weld": False, "coil": ""}.items():
            await self._server.nodes.objects.add_variable(NODES[name], f"2:{name}", value)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def write(self, name, value):
        self._run(self._server.get_node(NODES[name]).write_value(value))

    def start(self):
        self._run(self._server.start())

    def stop(self):
        self._run(self._server.stop())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)


@contextmanager
def connect_mqtt_plc(broker):
    """Yield a function that publishes a topic's payload, and returns once `broker` has it."""
    from paho.mqtt.client import CallbackAPIVersion, Client

    client = Client(CallbackAPIVersion.VERSION2)
    client.connect(HOST, broker.port)
    client.loop_start()
    try:
        yield lambda topic, payload, retain=False: client.publish(
            topic, payload, qos=1, retain=retain
        ).wait_for_publish(10)
    finally:
        client.disconnect()
        client.loop_stop()
