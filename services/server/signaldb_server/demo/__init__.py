"""`signaldb demo`: two weeks in the life of a shop's support agent, sent through OpenTelemetry.

`signaldb_server.demo.data.fill` puts the same data in any server.
"""
