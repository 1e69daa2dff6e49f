"""The write-ahead log and the loop that commits it to the store."""

from signaldb_writer.committer import Job
from signaldb_writer.disk import lock_folder
from signaldb_writer.local import LocalWriter
from signaldb_writer.remote.cluster import Cluster
from signaldb_writer.remote.peers import host_port
from signaldb_writer.remote.protocol import Membership
from signaldb_writer.remote.service import writer_service
from signaldb_writer.settings import WriterSettings

__all__ = [
    "Cluster",
    "Job",
    "LocalWriter",
    "Membership",
    "WriterSettings",
    "host_port",
    "lock_folder",
    "writer_service",
]
