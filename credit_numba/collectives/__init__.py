"""What threads and blocks do together: reduce, scan, count, select, sort, gather and stage."""
