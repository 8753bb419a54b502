"""Management datagrams: the transport, the client and the standard attributes."""
