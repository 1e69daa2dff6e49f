"""Writers in other processes, reached over gRPC."""
