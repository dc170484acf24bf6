"""From a plan of splits to stored results, on this machine or on a cluster."""
