"""The write-ahead log, the loop that commits it to the store, and the jobs beside that."""

from signaldb_writer.disk import lock_folder
from signaldb_writer.jobs.catalog import shared_jobs
from signaldb_writer.jobs.job import Job, LocalJob
from signaldb_writer.local import LocalWriter
from signaldb_writer.remote.cluster import Cluster
from signaldb_writer.remote.peers import host_port
from signaldb_writer.remote.protocol import Membership
from signaldb_writer.remote.service import writer_service
from signaldb_writer.settings import WriterSettings

__all__ = [
    "Cluster",
    "Job",
    "LocalJob",
    "LocalWriter",
    "Membership",
    "WriterSettings",
    "host_port",
    "lock_folder",
    "shared_jobs",
    "writer_service",
]
