"""HTTP proxying: header filtering, timeouts and the connection pool to the cluster."""
